from pathlib import Path

import pytest

from vadbench.datamodules.formats.mot import read_boxes
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.prediction_files.regions import read_regions

EXPECTED_BOX = [200, 100, 210, 130, 0.5]
BOX_LAYOUTS = [
    ("x1,y1,x2,y2", "200,100,210,130"),
    ("xmin,xmax,ymin,ymax", "200,210,100,130"),
    ("left,top,right,bottom", "200,100,210,130"),
    ("Left,Top,Width,Height", "200,100,10,30"),
    ("x,y,w,h", "200,100,10,30"),
    ("cx,cy,w,h,x,y,z", "205,115,10,30,-1,-1,-1"),
]


def write_file(text):
    Path("boxes.txt").write_text(text, encoding="utf-8")
    return Path("boxes.txt")


@pytest.mark.parametrize(("header", "cells"), BOX_LAYOUTS)
def test_box_file_is_read_by_its_column_names(header, cells):
    path = write_file(f"frame,id,{header},conf\n1,-1,{cells},0.5\n")
    assert read_boxes(path, 1)[0].tolist() == [EXPECTED_BOX]


@pytest.mark.parametrize(("header", "cells"), BOX_LAYOUTS)
def test_region_file_is_read_by_its_column_names(header, cells):
    path = write_file(f"video,frame,{header},score\na,0,{cells},0.5\n")
    assert read_regions(path, {"a": 1})["a"][0].tolist() == [EXPECTED_BOX]


@pytest.mark.parametrize(
    "header",
    ["Bild,Nr,links,oben,rechts,unten,Wert", "# a,b,d,e,g,j,k", "frame,id,x1,y1,x2,y2,class", "# frame id p q r s t"],
)
def test_unrecognized_header_is_rejected(header):
    with pytest.raises(InputError, match=r"line 1: the header .* is not recognized"):
        read_boxes(write_file(f"{header}\n1,-1,200,100,210,130,0.5\n"), 1)


@pytest.mark.parametrize("title", ["Detections of the north gate in the first week", "# gate, day 1, run 2, final"])
def test_title_above_headerless_rows_is_skipped(title):
    assert read_boxes(write_file(f"{title}\n1,-1,200,100,10,30,0.5\n"), 1)[0].tolist() == [EXPECTED_BOX]


def test_coordinates_as_fractions_of_the_frame_are_rejected():
    with pytest.raises(InputError, match="give them in pixels"):
        read_boxes(write_file("1,-1,0.8,0.4,0.3,0.2,0.9\n"), 1)
