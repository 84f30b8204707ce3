"""A simulated male pelvis, with a CT and a T2-weighted MR from separate sessions."""

from SynthRegLib.phantom.patient import Phantom, pelvis

__all__ = ["Phantom", "pelvis"]
