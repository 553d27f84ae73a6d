"""MetaSchedule's databases, and how their records become stored schedules."""
