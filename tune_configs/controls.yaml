# Phase 6 on the three bundled pairs, with every control on every episode that has a gap. It trains nothing.
phase6: {controls: all}
