"""From a job's spec and its data to its trials. All that can be wrong is found here."""
