"""The site model and its file format: a NumPy archive of numeric arrays with a JSON header, without pickles."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from SynthRegLib.errors import InputError
from SynthRegLib.formats.atomic import write_file_atomically
from SynthRegLib.kernels.simd import LANE_COUNT
from SynthRegLib.stored_keys import from_stored, to_stored
from SynthRegLib.synthesis.forest import PATCH_LANES, Forest
from SynthRegLib.synthesis.haar import BLOCK_RADII, COLUMN_COUNT, IS_USED, PATCH_RADIUS, RADIUS, SOURCE
from SynthRegLib.synthesis.settings import ForestSettings

FORMAT_VERSION = 2
MAX_MODEL_BYTES = 2 * 2**30


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Trained synthesis forests for both directions. A model contains no patient name, ID or path.

    Attributes
    ----------
    to_ct, to_mr : list of Forest
        The forest of each auto-context layer, for MR to CT and for CT to MR.
    settings : ForestSettings
        The training settings.
    patients : int
        The number of training patients.
    held_out : dict of str to list of float
        Each error metric per layer, from out-of-fold predictions of the training patients.
    intensities : dict of str to list of float
        Intensity quantiles of the training scans.
    """

    to_ct: list[Forest]
    to_mr: list[Forest]
    settings: ForestSettings
    patients: int
    held_out: dict[str, list[float]]
    intensities: dict[str, list[float]]

    @property
    def layers(self) -> int:
        return self.settings.layers

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, atomically.

        Parameters
        ----------
        path : str or os.PathLike
            The output file. An existing file is replaced.

        Raises
        ------
        SynthRegError
            If the file cannot be written.
        """
        stored_settings = to_stored(self.settings)
        header = {
            "format_version": FORMAT_VERSION if stored_settings.pop("context") else 1,
            "settings": stored_settings,
            "patients": self.patients,
            "held_out": self.held_out,
            "intensities": self.intensities,
        }
        arrays: dict[str, Any] = {
            f"{direction}.{layer}.{name}": array
            for direction, forests in (("to_ct", self.to_ct), ("to_mr", self.to_mr))
            for layer, forest in enumerate(forests)
            for name, array in to_stored(forest).items()
        }
        with write_file_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(
                file, header=np.frombuffer(json.dumps(header, default=int).encode(), np.uint8), **arrays
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Model:
        """Read a model that `save` wrote.

        Parameters
        ----------
        path : str or os.PathLike
            The model file.

        Returns
        -------
        Model
            The model, with its array types, shapes and indices validated.

        Raises
        ------
        InputError
            If the file is missing, corrupt or too large, or has an unsupported format version.
        """
        try:
            with ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_MODEL_BYTES:
                    raise ValueError(f"its uncompressed size exceeds the limit of {MAX_MODEL_BYTES // 2**30} GiB")
            with np.load(path, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes())
                if (version := header.pop("format_version")) not in (1, FORMAT_VERSION):
                    raise ValueError(f"it has format version {version}; expected version 1 or {FORMAT_VERSION}")
                stored_settings = header["settings"] | {"context": version > 1}
                settings = from_stored(
                    ForestSettings, stored_settings | {"resolutions": tuple(stored_settings["resolutions"])}
                )
                to_ct, to_mr = (
                    [_read_forest(arrays, direction, layer, tree_count, settings) for layer in range(settings.layers)]
                    for direction, tree_count in (("to_ct", settings.trees_to_ct), ("to_mr", settings.trees_to_mr))
                )
            return cls(
                to_ct=to_ct,
                to_mr=to_mr,
                settings=settings,
                patients=header["patients"],
                held_out=header["held_out"],
                intensities=header["intensities"],
            )
        except FileNotFoundError:
            raise InputError(f"The model {path} does not exist. Check the path.") from None
        except Exception as error:  # zipfile, zlib, json and numpy raise different types for a corrupt file
            raise InputError(
                f"{path} is not a valid model file for this version of SynthReg ({error}). "
                "Copy it again, update SynthReg, or train a new model."
            ) from error


def _read_forest(
    arrays: np.lib.npyio.NpzFile, direction: str, layer: int, tree_count: int, settings: ForestSettings
) -> Forest:
    """Return one layer's forest. Kernels do not check bounds, so every stored index is validated here."""
    node_shape = (tree_count, 2**settings.depth)
    feature_count = -(-settings.features // LANE_COUNT) * LANE_COUNT
    expected: dict[str, tuple[object, tuple[int, ...]]] = {
        "bank": (np.int8, (feature_count, 2, COLUMN_COUNT)),
        "features": (np.uint16, node_shape),
        "thresholds": (np.uint8, node_shape),
        "leaves": (np.uint8, (*node_shape, PATCH_LANES)),
    }
    forest_arrays = {name: np.ascontiguousarray(arrays[f"{direction}.{layer}.{name}"]) for name in expected}
    if any((array.dtype, array.shape) != expected[name] for name, array in forest_arrays.items()):
        raise ValueError(f"an array of {direction} layer {layer} has the wrong type or shape")
    bank = forest_arrays["bank"].astype(int)
    column_limits = np.empty(3, int)
    column_limits[[SOURCE, RADIUS, IS_USED]] = settings.channel_count + bool(layer), len(BLOCK_RADII), 2
    if (
        forest_arrays["features"].max() >= feature_count
        or np.any((bank[..., :3] < 0) | (bank[..., :3] >= column_limits))
        or np.abs(bank[..., 3:]).max() > PATCH_RADIUS * max(settings.resolutions)
    ):
        raise ValueError(f"an index of {direction} layer {layer} is out of range")
    return from_stored(Forest, forest_arrays)
