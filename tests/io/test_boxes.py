import numpy as np
import pytest

from kernelsight.errors import InputError
from kernelsight.io.boxes import read_boxes

CLEAN = "frame,x,y,w,h,label\n0,1372.5,2,30,10,NA\n1,4,5,6.25,7,Anhänger\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "truth.csv").write_bytes(text.encode(encoding))
        return read_boxes(tmp_path / "truth.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1372", "1.372"),
        CLEAN.replace("1372.5", '"1,372.5"'),
        CLEAN.replace("frame,x", "Frame,X"),
        CLEAN.replace("\n", "\n\n,,,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("NA", "NA,"),
        CLEAN.replace("\n1,", "\nframe,x,y,w,h,label\n1,"),
        'Labels of the "May flight\n\n' + CLEAN,
    ],
)
def test_a_table_as_people_save_it_equals_the_clean_one(read, text):
    boxes = read(text)
    assert boxes.xyxy.tolist() == [[1372.5, 2, 1402.5, 12], [4, 5, 10.25, 12]]
    assert (boxes.frame.tolist(), boxes.label.tolist()) == ([0, 1], ["NA", "Anhänger"])


def test_optional_columns_may_be_missing_or_empty(read):
    boxes = read("frame,x,y,w,h,score,Track ID,moving,angle\n0,1,1,1,1,0.25,7,TRUE,-30\n0,1,1,1,1,0.5,,,\n")
    assert (boxes.confidence.tolist(), boxes.tracker_id.tolist()) == ([0.25, 0.5], [7, -1])
    assert (boxes.moving.tolist(), boxes.label.tolist()) == ([1, -1], ["vehicle"] * 2)
    np.testing.assert_equal(boxes.angle, [-30, np.nan])
    assert len(read("frame,x,y,w,h\n")) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column named frame"),
        ("frame,x,y,width,h\n", "no column named w\\."),
        ("frame,x,y,w,h,x\n", "two columns named x"),
        ("Title\nframe,x,y,w,h\n\n0,left,1,1,1\n", "row 4: x is 'left'"),
        ("frame,x,y,w,h\n0,1,1\n", "row 2: w is empty"),
        ("frame,x,y,w,h\n0,inf,1,1,1\n", "row 2: x is 'inf'"),
        ("frame,x,y,w,h\n0.5,1,1,1,1\n", "row 2: frame"),
        ("frame,x,y,w,h\n0,1,1,-2,1\n", "row 2: w is '-2'"),
        ("frame,x,y,w,h,score\n0,1,1,1,1,87\n", "row 2: score"),
        ("frame,x,y,w,h,moving\n0,1,1,1,1,fast\n", "row 2: moving"),
        ("frame;x;y;w;h\n0;1,372;1;1;1\n", "decimals or thousands"),
        ("frame;x;y;w;h\n0;1,5;2.5;1;1\n", "one decimal mark"),
        ("frame,x,y,w,h\n0,1,5,1,1,1\n", "row 2 has more cells"),
        ("frame,x,y,w,h\n0,1,5,1,5,1,1\n", "line 2"),
    ],
)
def test_errors_name_the_file_and_the_place(read, text, message):
    with pytest.raises(InputError, match=f"truth.csv.*{message}"):
        read(text)


def test_unreadable_files_are_named(read, tmp_path):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(CLEAN, "utf-16")
    with pytest.raises(InputError, match=r"gone\.csv cannot be opened"):
        read_boxes(tmp_path / "gone.csv")


@pytest.mark.parametrize(
    "rows",
    [
        "0,0.5,1,2,3,4,car,0.9,7,1,30\n1,,1,2,3,4,,,,,\n",
        "0,,1,2,3,4, NA ,1,,yes,\n\n1,,1,2,3,4,007\n",
        "0,,1,2,3,4,NA\n1,,1,2,3,4,car,1,2,0,5,\n",
        '0,,"1,5",2,3,4,car,n/a,,,\n',
        "0,,1,2,3,4,car,1,,,\n1,,1,2,-3,4,car,1,,,\n",
        "0,,1,,3,4,car,1,,,\n",
        "0,,1,2,3,4,car,1,,,,9\n",
        "0,1,1,2,3,4,5,,\n",
        "",
    ],
)
@pytest.mark.parametrize(
    "header", ["frame,time,x,y,w,h,label,score,track_id,moving,angle", "frame,a,x,y,w,h,b"]
)
def test_the_quick_reading_of_a_plain_header_changes_nothing(tmp_path, header, rows):
    def read(header):
        (tmp_path / "boxes.csv").write_text(f"{header}\n{rows}")
        try:
            return read_boxes(tmp_path / "boxes.csv").columns()
        except InputError as error:
            return str(error)

    np.testing.assert_equal(read(header), read(header.upper()))


def test_typeset_numbers_and_accents_read_as_plain_ones(read):
    boxes = read(
        "frame;x;y;w;h;label\n1\xa0200;\N{MINUS SIGN}2,5;\uff11\uff12;1 000,5;4;Anha\u0308nger\n"
        "0;1;1;1;1;Anh\xe4nger\n"
    )
    assert (boxes.frame[0], *boxes.xyxy[0]) == (1200, -2.5, 12, 998, 16)
    assert boxes.class_names == ("Anh\xe4nger",)
