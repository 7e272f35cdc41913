from mesa_ray.cli import main

raise SystemExit(main())
