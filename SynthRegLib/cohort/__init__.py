"""Operations on a cohort of patients: training, cross-validation and batch registration."""
