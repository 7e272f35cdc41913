"""What experiments stand on: trained and evaluated policies, pairs, jobs and tables. It needs no Ray."""
