"""A random anatomy at the time of the CT, in LPS millimetres from the centre of the prostate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from SynthRegLib.phantom.shapes import Ellipsoid, Shape, Trunk, make_tube


class Tissue(NamedTuple):
    """A tissue's intensity in each modality, as (mean, texture amplitude)."""

    ct: tuple[float, float]
    mr: tuple[float, float]
    is_streaked: bool = False
    """Whether the texture consists of thin superior-inferior sheets instead of isotropic noise."""


SKIN = Tissue((20, 0), (260, 0))
FAT = Tissue((-102, 45), (840, -300), is_streaked=True)
MUSCLE = Tissue((52, -70), (150, 330), is_streaked=True)
CORTEX = Tissue((950, 90), (40, 5))
MARROW = Tissue((190, 45), (560, -55))
BLOOD = Tissue((44, 0), (70, 0))
WALL = Tissue((36, 2), (190, 15))
URINE = Tissue((14, 0), (1150, 0))
STOOL = Tissue((24, 14), (330, 70))
PERIPHERAL_ZONE = Tissue((38, 1), (720, 70))
TRANSITION_ZONE = Tissue((42, 2), (390, 85))
GLAND = Tissue((33, 2), (690, 150))
GAS = Tissue((-950, 0), (15, 0))


@dataclass(frozen=True, eq=False)
class Structure:
    shapes: Sequence[Shape]
    layers: Sequence[tuple[float, Tissue]]
    """Each tissue with the depth in millimetres at which it starts, from the surface inwards."""
    name: str = ""
    """The contour name, or "" for a structure without a contour."""


@dataclass(frozen=True, eq=False)
class Anatomy:
    trunk: Trunk
    structures: Sequence[Structure]
    """The structures in rendering order: a later structure overwrites an earlier structure."""
    bones: Sequence[Shape]
    prostate: Ellipsoid
    bladder: Ellipsoid
    rectum: np.ndarray
    """The rectum's centreline knots (x, y, z, radius), from inferior to superior."""


class _ShapeSampler:
    """Samples shapes from typical male dimensions, with one body scale per patient and a jitter per shape."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.body_scale = rng.uniform(0.94, 1.06, 3)

    def sample_ellipsoid(
        self, centre: Sequence[float], radii: Sequence[float], rotation_rad: float = 0, size_variation: float = 0.06
    ) -> Ellipsoid:
        scaled_radii = self.body_scale * radii * self.rng.uniform(1 - size_variation, 1 + size_variation, 3)
        return Ellipsoid(self.body_scale * centre + self.rng.uniform(-1, 1, 3), scaled_radii, rotation_rad)

    def sample_knots(self, *knots: Sequence[float], jitter_mm: float = 1.0) -> np.ndarray:
        scaled_knots = np.array(knots) * [*self.body_scale, self.rng.uniform(0.92, 1.08)]
        return scaled_knots + self.rng.uniform(-jitter_mm, jitter_mm, scaled_knots.shape) * [1, 1, 1, 0]

    def sample_ellipsoid_pair(
        self, centre: Sequence[float], radii: Sequence[float], rotation_rad: float = 0
    ) -> list[Shape]:
        return [self.sample_ellipsoid((side * centre[0], *centre[1:]), radii, side * rotation_rad) for side in (1, -1)]

    def sample_tube_pair(self, *knots: Sequence[float], jitter_mm: float = 1.0) -> list[Shape]:
        return [
            capsule
            for side in (1, -1)
            for capsule in make_tube(self.sample_knots(*knots, jitter_mm=jitter_mm) * [side, 1, 1, 1])
        ]


def sample_anatomy(rng: np.random.Generator) -> Anatomy:
    sampler = _ShapeSampler(rng)
    fat_mm = rng.uniform(0, 10)
    trunk = Trunk(8.0, float(162 * sampler.body_scale[0] + fat_mm), float(101 * sampler.body_scale[1] + fat_mm))
    prostate = sampler.sample_ellipsoid((0, 0, 0), (23, 18, 20), size_variation=0.14)
    bladder = sampler.sample_ellipsoid((0, -17, 46), (41, 37, 31), size_variation=0.14)
    rectum = sampler.sample_knots(
        (0, 33, -52, 9),
        (0, 30, -28, 12),
        (0, 37, 0, 17),
        (0, 48, 26, 18),
        (3, 50, 54, 15),
        (10, 38, 78, 12),
        jitter_mm=2,
    )
    transition_zone = Ellipsoid(prostate.centre + np.array([0, -4, 2]), prostate.radii * 0.7)
    bones = _sample_bones(sampler)
    structures = [
        Structure([trunk], [(0, SKIN), (2, FAT)]),
        *(Structure([muscle], [(0, MUSCLE)]) for muscle in _sample_muscles(sampler)),
        *(Structure([vessel], [(0, BLOOD)]) for vessel in _sample_vessels(sampler)),
        Structure(_sample_bowel(sampler, rectum[-1]), [(0, WALL), (2.5, STOOL)]),
        Structure(sampler.sample_tube_pair((7, 19, 20, 5), (25, 27, 33, 7)), [(0, WALL), (1, GLAND)]),
        Structure(
            make_tube(sampler.sample_knots((0, 4, -44, 10), (0, -30, -50, 9), (0, -75, -48, 10))),
            [(0, WALL), (1.5, GLAND)],
        ),
        Structure([bladder], [(0, WALL), (3, URINE)], "bladder"),
        Structure([prostate], [(0, WALL), (1, PERIPHERAL_ZONE)], "prostate"),
        Structure([transition_zone], [(0, TRANSITION_ZONE)]),
        Structure(make_tube(rectum), [(0, WALL), (3.5, STOOL)], "rectum"),
        *(Structure(bone, [(0, CORTEX), (2.2, MARROW)]) for bone in bones),
    ]
    return Anatomy(trunk, structures, [shape for bone in bones for shape in bone], prostate, bladder, rectum)


def sample_rectal_gas(anatomy: Anatomy, rng: np.random.Generator) -> Structure:
    """Return random gas pockets in the rectum, for one scan."""
    pockets = []
    for knot_position in rng.uniform(1.8, 4.2, 2):
        *centre, radius = (np.interp(knot_position, range(len(anatomy.rectum)), column) for column in anatomy.rectum.T)
        radii = radius * rng.uniform(0.3, 0.55) * np.array([1.1, 0.8, 1.3])
        pockets.append(Ellipsoid(np.array(centre) - [0, 0.2 * radius, 0], radii))
    return Structure(pockets, [(0, GAS)])


def _sample_bones(sampler: _ShapeSampler) -> list[list[Shape]]:
    """Return the shapes of the hip bones, the spine and the femurs. Each list is rendered as one union."""
    hips = [
        *sampler.sample_tube_pair((10, -47, 2, 9), (38, -42, 13, 7), (66, -26, 28, 12)),  # superior pubic ramus
        # inferior pubic ramus and ischium
        *sampler.sample_tube_pair((10, -45, -8, 8), (28, -14, -40, 6), (56, 32, -42, 13), (66, 22, 10, 12)),
        *sampler.sample_ellipsoid_pair((78, -2, 36), (21, 33, 30)),  # acetabulum
        *sampler.sample_tube_pair((76, 4, 52, 16), (72, 26, 88, 12), (50, 60, 112, 12)),
        *sampler.sample_ellipsoid_pair((90, 12, 112), (8, 62, 52), rotation_rad=0.6),  # iliac wing
    ]
    spine = [
        *make_tube(sampler.sample_knots((0, 76, 12, 4), (0, 85, 50, 8), (0, 76, 88, 13), (0, 52, 118, 19))),
        sampler.sample_ellipsoid((0, 68, 102), (44, 14, 28)),
        *(sampler.sample_ellipsoid((0, 36, z), (25, 19, 14)) for z in (150, 182)),
    ]
    femurs = [
        *sampler.sample_ellipsoid_pair((89, -5, 26), (22, 22, 22)),
        *sampler.sample_tube_pair((92, -4, 22, 15), (120, 8, -4, 18), (116, 6, -50, 15), (108, 0, -150, 14)),
    ]
    return [hips, spine, femurs]


def _sample_muscles(sampler: _ShapeSampler) -> list[Shape]:
    return [
        *sampler.sample_ellipsoid_pair((72, 69, 0), (62, 21, 85), rotation_rad=-0.35),  # gluteus maximus
        *sampler.sample_ellipsoid_pair((112, 24, 75), (19, 48, 70), rotation_rad=0.45),  # gluteus medius
        *sampler.sample_ellipsoid_pair((50, 3, 2), (11, 36, 36), rotation_rad=-0.15),  # obturator internus
        *sampler.sample_ellipsoid_pair((28, 18, -18), (4, 30, 22), rotation_rad=0.2),  # levator ani
        sampler.sample_ellipsoid((0, 4, -23), (25, 22, 11)),  # pelvic floor, which obscures the prostate apex on CT
        sampler.sample_ellipsoid((0, -22, -4), (15, 13, 17)),  # venous plexus
        *sampler.sample_ellipsoid_pair((56, -20, -72), (30, 36, 62)),  # adductors
        *sampler.sample_ellipsoid_pair((76, 40, -100), (30, 22, 60)),  # hamstrings
        *sampler.sample_ellipsoid_pair((114, -26, -62), (30, 32, 90)),  # quadriceps
        *sampler.sample_ellipsoid_pair((26, -73, 105), (24, 8, 100), rotation_rad=0.08),  # rectus abdominis
        *sampler.sample_ellipsoid_pair((92, -46, 150), (42, 8, 80), rotation_rad=0.7),  # obliques
        *sampler.sample_ellipsoid_pair((28, 76, 170), (23, 19, 60)),  # erector spinae
        # iliopsoas
        *sampler.sample_tube_pair((96, -22, -30, 10), (88, -44, 28, 14), (70, -16, 95, 17), (45, 24, 190, 17)),
    ]


def _sample_vessels(sampler: _ShapeSampler) -> list[Shape]:
    return [
        *sampler.sample_tube_pair(
            (76, -56, -120, 4), (64, -58, 20, 4.5), (52, -14, 95, 5), (8, 6, 190, 7), jitter_mm=2
        ),
        *sampler.sample_tube_pair((66, -58, -120, 4), (53, -57, 20, 5), (48, -2, 92, 5), jitter_mm=2),
        *sampler.sample_tube_pair((24, 17, -8, 2), (38, 34, 40, 2.5), (42, 36, 92, 3), jitter_mm=3),
    ]


def _sample_bowel(sampler: _ShapeSampler, last_rectum_knot: np.ndarray) -> list[Shape]:
    sigmoid = sampler.sample_knots((24, 8, 98, 12), (36, -34, 112, 12), (62, -30, 165, 13), jitter_mm=5)
    loops = sampler.sample_knots(
        (-8, -40, 100, 9), (-34, -30, 112, 10), (-6, -8, 126, 9), (0, -44, 145, 10), (-50, -26, 165, 10), jitter_mm=6
    )
    return [*make_tube([last_rectum_knot, *sigmoid]), *make_tube(loops)]
