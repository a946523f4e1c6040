"""A job is one run or one sweep. Its driver plans it, schedules its trials and concludes it, in that order."""
