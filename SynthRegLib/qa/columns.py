"""The keys of a metrics row, and their display headings."""

STAGES = ("before", "rigid", "after")

COLUMNS = {
    "structure": "Structure",
    "stage": "Stage",
    "kind": "Kind",
    "segment": "Segment",
    "role": "Role",
    "reference": "Reference",
    "dice": "Dice",
    "mean_surface_mm": "Mean surface (mm)",
    "hd95_mm": "HD95 (mm)",
    "hausdorff_mm": "Hausdorff (mm)",
    "surface_dice": "Surface Dice",
    "volume_ml": "Volume (ml)",
    "reference_volume_ml": "Reference (ml)",
    "volume_change_percent": "Volume change (%)",
    "jacobian_min": "Min Jacobian",
    "jacobian_max": "Max Jacobian",
    "inverse_consistency_mm": "Inverse consistency (mm)",
    "tre_mean_mm": "Mean error (mm)",
    "tre_sd_mm": "Error SD (mm)",
    "tre_max_mm": "Max error (mm)",
    "angular_error_deg": "Angular error (deg)",
    "cut": "Truncated",
    "independent": "Independent",
    "worst_point": "Worst point (LPS)",
    "note": "Note",
}


def get_headings(*keys: str) -> dict[str, str]:
    return {key: COLUMNS[key] for key in keys}
