"""`tune`: MetaSchedule's best checked schedule, stored in each script."""
