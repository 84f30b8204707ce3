"""A minimal Slicer environment: the real scene and slice views from `slicer-core`, and fakes for the rest."""
