"""MetaSchedule: its databases, and a search whose candidates are checked like any script."""
