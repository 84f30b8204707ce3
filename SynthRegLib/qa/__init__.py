"""Quality assurance of a registration: metrics, criteria, verdicts and the sign-off."""
