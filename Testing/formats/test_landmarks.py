import json

import numpy as np
import pytest

from SynthRegLib import InputError
from SynthRegLib.formats import dirlab
from SynthRegLib.formats.landmarks import read_point_pairs, read_points

POINTS = [[1.5, -2.25, 30], [4, 5, -6.5]]


def make_markups_json(system, points, **fields):
    return json.dumps({"markups": [{"coordinateSystem": system, "controlPoints": points, **fields}]})


POINT_FILE_VARIANTS = {
    "plain": "1.5,-2.25,30\n4,5,-6.5\n",
    "commented header": "# x,y,z (mm, LPS)\n1.5,-2.25,30\n4,5,-6.5",
    "spreadsheet": "\ufeffPatient 12;;\r\n;;\r\nX;Y;Z\r\n1,5;-2,25;30\r\n;;\r\n4;5;-6,5\r\n",
    "decimal commas without header": "1,5;-2,25;30\n4;5;-6,5\n",
    "quoted decimal commas": '"1,5","-2,25",30\n4,5,"-6,5"\n',
    "tabs": "1.5\t-2.25\t30\t\n4\t5\t-6.5\t\n",
    "spaces": "  1.5   -2.25  3e1\n  4     +5  \N{MINUS SIGN}6.5\n",
    "commas and spaces": "1.5, -2.25, 30\n4, 5, -6.5\n",
    "labels": "apex 1,1.5,-2.25,30\nbase 2,4,5,-6.5\n",
    "totals": "name,x,y,z\na,1.5,-2.25,30\nb,4,5,-6.5\nTotal,5.5,2.75,23.5\n",
    "numbered": "1,1.5,-2.25,30\n2,4,5,-6.5\n",
    "permuted columns": "id,z (mm),x (mm),y (mm),note\n7,30,1.5,-2.25,\n9,-6.5,4,5,sure\n",
    "centimetres": "x [cm],y [cm],z [cm]\n.15,-.225,3\n.4,.5,-.65\n",
    "title with numbers": "Case 12 of 2024\nx y z\n1.5 -2.25 30\n4 5 -6.5\n",
    "elastix": "point\n2\n1.5 -2.25 30\n4 5 -6.5\n",
    "slicer table in RAS": "label,r,a,s,defined,selected\nF-1,-1.5,2.25,30,1,1\nF-2,-4,-5,-6.5,1,1\n",
    "slicer table in LPS": "label,l,p,s,defined\nF-1,1.5,-2.25,30,1\nF-2,4,5,-6.5,1\n",
    "fcsv in RAS": "# Markups fiducial file version = 4.6\n# CoordinateSystem = 0\n"
    "# columns = id,x,y,z,ow,ox,oy,oz,label\n"
    "n0,-1.5,2.25,30,0,0,0,1,a\nn1,-4,-5,-6.5,0,0,0,1,b\n",
    "fcsv in LPS": "# Markups fiducial file version = 5.2\n# CoordinateSystem = LPS\n"
    "# columns = id,x,y,z,ow,ox,oy,oz,label\n"
    '1,1.5,-2.25,30,0,0,0,1,"a, b"\n2,4,5,-6.5,0,0,0,1,b,,,2,0\n',
    "Slicer 3 fcsv": "# Fiducial List file LPS.fcsv\n# color = 0.4,1,1\n# columns = label,x,y,z,sel,vis\n"
    "a,-1.5,2.25,30,1,1\nb,-4,-5,-6.5,1,1\n",
    "Slicer 3 fcsv without columns": "# Fiducial List file a\n7,-1.5,2.25,30,1,1\n9,-4,-5,-6.5,1,1\n",
    **{
        header: f"{header}\n-1.5,2.25,30\n-4,-5,-6.5\n"
        for header in (
            "x_ras,y_ras,z_ras",
            "RAS X,RAS Y,RAS Z",
            "xRAS,yRAS,zRAS",
            "x,y,z (RAS)",
            "X (RAS mm),Y (RAS mm),Z (RAS mm)",
            "Right,Anterior,Superior",
            "R [mm],A [mm],S [mm]",
            "# ras coordinates\nx,y,z",
            "Axes: right-anterior-superior",
        )
    },
    "mixed anatomical directions": "Inferior,Left,Anterior\n-30,1.5,2.25\n6.5,4,-5\n",
    "system and unit in columns": "x,y,z,space,unit\n-.15,.225,3,RAS,cm\n-.4,-.5,-.65,RAS,cm\n",
    "unit in the title": "Units: cm\nx,y,z\n.15,-.225,3\n.4,.5,-.65\n",
    "metres": "x_m,y_m,z_m\n.0015,-.00225,.03\n.004,.005,-.0065\n",
    "indices and positions": "i,j,k,x_vox,y_vox,z_vox,x,y,z\n1,2,3,1,2,3,1.5,-2.25,30\n1,2,3,1,2,3,4,5,-6.5\n",
    "both systems": "x_ras,y_ras,z_ras,x_lps,y_lps,z_lps\n-1.5,2.25,30,1.5,-2.25,30\n-4,-5,-6.5,4,5,-6.5\n",
    "system after a space-delimited header": "x y z (RAS)\n-1.5 2.25 30\n-4 -5 -6.5\n",
    "system above space-delimited rows": "# CoordinateSystem = 0\n# a 3 cm lesion\n-1.5 2.25 30\n-4 -5 -6.5\n",
    "numpy header": "# r a s\n-1.5 2.25 30\n-4 -5 -6.5\n",
    "comment with commas": "# case 12, first visit, checked\n1.5,-2.25,30\n4,5,-6.5\n",
    "generic header": "V1,V2,V3\n1.5,-2.25,30\n4,5,-6.5\n",
    "row index": "index,x,y,z\n0,1.5,-2.25,30\n1,4,5,-6.5\n",
    "json in LPS": make_markups_json("LPS", [{"position": point} for point in POINTS]),
    "json in RAS micrometres": make_markups_json(
        "RAS", [{"position": [-1500, 2250, 30000]}, {"position": [-4000, -5000, -6500]}], coordinateUnits="um"
    ),
}


@pytest.mark.parametrize("variant", POINT_FILE_VARIANTS)
def test_read_points_returns_same_points_for_each_file_variant(tmp_path, variant):
    (tmp_path / "points").write_bytes(POINT_FILE_VARIANTS[variant].encode())
    np.testing.assert_allclose(read_points(tmp_path / "points"), POINTS)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("1,2,3\n4,five,6\n", "line 2"),
        ("1,2,3\n4,5\n", "line 2"),
        ("4,5\n1,2,3\n", "line 1"),
        ("x,y,z\n1,,\n1,2,3\n", "line 2"),
        ("1,,\n1,2,3\n4,5,6\n", "line 1"),
        ("x,y,z\n1,5,2,25,30\n", "line 2"),
        ("1,5,2,25,30\n", "no header"),
        ("1,2,nan\n", "line 1"),
        ("1,2,\n3,4,\n", "line 1"),
        ("#DIV/0!,2,3\n4,5,6\n", "line 1"),
        ("1,2,1e9\n", "exceeds the limit"),
        ("x,y,z\n", "no points"),
        ("index\n1\n1 2 3\n", "voxel indices"),
        ("i,j,k\n1,2,3\n", "voxel indices"),
        ("x (voxels),y (voxels),z (voxels)\n1,2,3\n", "voxel indices"),
        ("x_px,y_px,z_px\n1,2,3\n", "voxel indices"),
        ("# voxel coordinates\nx,y,z\n1,2,3\n", "voxel indices"),
        ("column,row,slice\n1,2,3\n", "no known coordinates"),
        ("x y z (voxels)\n1 2 3\n", "voxel indices"),
        ("RL,AP,SI\n1,2,3\n", "no known coordinates"),
        ("x_las,y_las,z_las\n1,2,3\n", "coordinate system 'LAS'"),
        ("x,y,z (cm)\n1,2,3\n", "ambiguously"),
        ("Units: feet\nx,y,z\n1,2,3\n", "unit 'feet'"),
        ("# from RAS to LPS\nx,y,z\n1,2,3\n", "both RAS and LPS"),
        ("ct_x,ct_y,ct_z,mr_x,mr_y,mr_z\n1,2,3,4,5,6\n", "several columns"),
        ("# CoordinateSystem = 2\n1,2,3\n", "coordinate system"),
        ("label,l,p,s,defined\na,0,0,0,0\n", "not placed"),
        (make_markups_json("LPS", [{"position": "", "positionStatus": "undefined"}]), "not placed"),
        ('{"markups": [', "is truncated"),
    ],
)
def test_read_points_with_invalid_or_ambiguous_file_reports_cause(tmp_path, text, expected_message):
    (tmp_path / "points").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        read_points(tmp_path / "points")


def test_read_points_pads_2d_points_with_zero_z_unless_scan_is_3d(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    fixed, moving = read_point_pairs((tmp_path / "a.csv", [3, 4]))
    assert (fixed.tolist(), moving.tolist()) == ([[1, 2, 0]], [[3, 4, 0]])
    with pytest.raises(InputError, match="3D points"):
        read_points(tmp_path / "a.csv", dimension=3)


def test_read_point_pairs_rejects_unequal_lengths():
    with pytest.raises(InputError, match="2 fixed points and 1 moving"):
        read_point_pairs((POINTS, POINTS[:1]))


@pytest.mark.parametrize(
    ("number", "image_template", "points_template"),
    [
        (1, "Case1Pack/Images/case1_{}_s.img", "Case1Pack/ExtremePhases/Case1_300_{}_xyz.txt"),
        (10, "Case10Pack/Images/case10_{}.img", "Case10Pack/extremePhases/case10_dirLab300_{}_xyz.txt"),
    ],
)
def test_read_dirlab_case_converts_one_based_landmark_indices(tmp_path, number, image_template, points_template):
    width, slice_count, pixel_mm = dirlab.GEOMETRY[number]
    for phase, (x, y, z) in {"T00": (10, 20, 30), "T50": (13, 20, 28)}.items():
        for name in (image_template, points_template):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.memmap(tmp_path / image_template.format(phase), "<i2", "w+", shape=(slice_count, width, width))[
            z - 1, y - 1, x - 1
        ] = 1500
        (tmp_path / points_template.format(phase)).write_bytes(f"{x}\t{y}\t{z}\t\r\n".encode())
    case = dirlab.read_case(tmp_path, number)
    assert dirlab.list_cases(tmp_path) == [number]
    landmark_index = np.rint(case.inhale.grid.get_continuous_indices(case.inhale_points[0])).astype(int)
    assert case.inhale.array[tuple(landmark_index)] == 500
    np.testing.assert_allclose(case.exhale_points - case.inhale_points, [[3 * pixel_mm, 0, 5]])
    (tmp_path / image_template.format("T50")).write_bytes(bytes(10))
    with pytest.raises(InputError, match="is truncated"):
        dirlab.read_case(tmp_path, number)
