"""CSV, long and wide, clean and as people save it."""

import pytest

from perfboard.plugins.importers.formats import generic_csv
from perfboard.results.runfile import RunFileError
from tests.plugins.importers.samples import FILES, GOOGLE, LONG, WIDE, google_row, values


def test_long_and_wide(read):
    first, second = read(LONG)
    assert values(first) == {"parse": {"time": 1.2125, "rate": 3.25e6}}
    assert (second.commit, second.date.day, values(second)) == ("bbbb222", 25, {"parse": {"time": 0.0135}})
    first, _ = read(WIDE, "nightly.csv")
    assert (first.date.hour, values(first)) == (2, {"nightly": {"latency_ms": 1.5, "score": 10.5}})
    assert [metric.better for metric in first.results[0].metrics] == ["lower", "higher"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (FILES["triton.csv"], {"file[m=256, n=64]": {"triton": 4.1e12, "torch": 5e12}, "file[m=512, n=64]": ...}),
        (
            "size,Triton,Torch\n8.000000,8.0,9.5\n16.000000,16.5,2\n",
            {"file[size=8]": {"triton": 8, "torch": 9.5}, "file[size=16]": ...},
        ),
        ("p,Triton (ms),Diff\n0.5,2.5,0.25\n", {"file[p=0.5]": {"triton": 0.0025, "diff": 0.25}}),
        (
            "commit,date,n,ms\nabcd,2026-01-01,1,5\nabcd,2026-01-02,2,6\nbcde,2026-01-03,1,5\nbcde,2026-01-04,2,6\n",
            {"file[n=1]": {"ms": 0.005}},
        ),
        ("N,64,128\n1,2.5,3.5\n", {"file[n=1]": {"64": 2.5, "128": 3.5}}),
        ("N,n,a (s)\n1,2,3.5\n", {"file[N=1, n=2]": {"a": 3.5}}),
        ("name,time\na,1\na,2\na,6\n", {"a": {"time": 2}}),
        ("name,time\na,12 ms\nb,2 s\n", {"a": {"time": 0.012}, "b": {"time": 2}}),
        (
            "name,dtype,value,notes\na,f16,1,x\na,f32,2,y\n",
            {"a[dtype=f16]": {"value": 1}, "a[dtype=f32]": {"value": 2}},
        ),
        ("commit,test,n,ms\nabcd,a,1,5\nabcd,a,2,6\n", {"a[n=1]": {"ms": 0.005}, "a[n=2]": {"ms": 0.006}}),
        (  # the second commit adds a size
            "commit,n,ms\nabcd,1,5\nabcd,2,6\nbcde,1,5\nbcde,2,6\nbcde,3,7\n",
            {"file[n=1]": {"ms": 0.005}, "file[n=2]": {"ms": 0.006}},
        ),
        ("commit,ops,tag\nabcd,10,x\nabcd,30,x\nbcde,50,y\n", {"file": {"ops": 20}}),
        ("test,value,status\na,,FAILED\nb,NaN,ok\nc,1,ok\n", {"a": "failed", "b": "skipped", "c": {"value": 1}}),
        ("name;value\na;1,250\n", {"a": {"value": 1.25}}),
        ('name,value\na,"1,250"\nb,0.5\n', {"a": {"value": 1250}, "b": {"value": 0.5}}),
    ],
)
def test_what_the_columns_are(read, text, expected):
    found = values(read(text)[0])
    assert found == {name: found.get(name) if metrics is ... else metrics for name, metrics in expected.items()}


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").replace("\n", "\r").encode("utf-16"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ",").replace("1212", "1.212"),
        lambda text: text.replace(text.split()[0], text.split()[0].upper()).replace(",", ", "),
        lambda text: "Results, January\nRuns:,2\n\n" + text.replace("\n", ",\n,,\n"),
        lambda text: text.replace("2026-01-05", "05/01/2026").replace("2026-01-25", "25/01/2026"),
        lambda text: text.replace("date", "date,time").replace(" 10:", ",10:"),
        lambda text: text + text.split()[0] + "\nTotal,,,,1229.25,\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(read, saved):
    assert read(saved(LONG)) == read(LONG)


@pytest.mark.parametrize(
    ("text", "cause", "hints"),
    [
        ('name,value\na,7\nb,"1,250"\n', ":3: the comma in 1,250 may mark", {"decimal_comma": False}),
        ("date,ms\n01/02/2026,1\n", ":2: 01/02/2026 may have the day or the month first", {"day_first": True}),
        ("time,ms\n46023.5,1\n", ":1: time may hold durations or", {"columns": {"time": "date"}}),
        ("date,ms\n13/02/2026,1\n02/13/2026,1\n", ":3: 02/13/2026 does not have the day first", None),
        ("name;ms\na;1,5\nb;2.5\n", ":3: ms: 2.5 does not have the decimal comma", None),
        ("name,ms\na,1\n\nb,about 2\n", ":4: ms: 'about 2' is not a number", None),
        ("name,ms\na,1\nb,2,5\n", ":3: the header has 2 cells, and this row 3", None),
        ('name,ms\na,1\n"b,2\n', ":3: not valid CSV", None),
        ("name,ms,ms\na,1,2\n", ":1: 2 columns are called ms", None),
        ("name,metric,value,unit\na,x,1,s\na,x,1,B\n", ":3: x is in B here, and in s", None),
        ("name,value,status\na,1,ok\nb,1,odd\n", ":3: 'odd' is not a status", None),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_line(read, text, cause, hints):
    with pytest.raises(RunFileError, match=f"file{cause}"):
        read(text)
    if hints:
        assert read(text, **hints)[0].results[0].metrics


@pytest.mark.parametrize("odd", ["7", "", "n/a", "7 s", "1e999", "seven"])
def test_runs_that_are_taken_in_at_once_read_as_they_do_row_by_row(read, monkeypatch, odd):
    lines = [
        f"abcd12{run},b{row + (run == 4)},{odd if (run, row) == (2, 9) else run + row / 8},{row}e3"
        for run in range(6)
        for row in range(3 if run == 3 else 25)
    ]

    def outcome():
        try:
            return read("\n".join(["commit,benchmark,time (ms),bytes (kB)", *lines, *lines[:25]]))
        except RunFileError as error:
            return str(error)

    at_once = outcome()
    monkeypatch.setattr(generic_csv, "_MIN_BLOCK_ROWS", 1000)
    assert at_once == outcome()
    assert ":61:" in at_once if odd in ("1e999", "seven") else len(at_once) == 6


@pytest.mark.parametrize("case", [str.upper, str.lower, str.title])
@pytest.mark.parametrize(
    ("text", "directions"),
    [
        ("M,N,Triton (TFLOPS),cuBLAS (ms)\n256,64,4.1,5\n512,64,8.5,9\n", ["higher", "lower"]),
        (
            "commitId,readThroughput,opsPerSec,Std Dev,ops\n1234,1.5,2.5,3,4\n",
            ["higher", "higher", "neither", "higher"],
        ),
        (
            "commit,metric,value,unit\n1234,Wall Time,1,ms\n1234,Rate,2,ops/s\n1234,stddev,3,ms\n",
            ["lower", "higher", "neither"],
        ),
    ],
)
def test_letter_case_changes_nothing(read, case, text, directions):
    assert read(case(text)) == read(text)
    assert [metric.better for metric in read(text)[0].results[0].metrics] == directions


GOOGLE_CSV = """2026-01-02T03:00:00+01:00
Running ./bench
Run on (4 X 2400 MHz CPU s)
CPU Caches:
  L1 Data 32 KiB (x2)
  L3 Unified 1024 KiB (x1)
Load Average: 0.52, 0.58, 0.59
name,iterations,real_time,cpu_time,time_unit,bytes_per_second,items_per_second,label,error_occurred,error_message,"Tiles"
"copy/8",9,4.5,4.5,us,5e+09,,"a, b",,,3
"copy/8",9,5.5,5.5,us,4e+09,,"a, b",,,3
"copy/8_mean",2,5,5,us,4.5e+09,,,,,3
"copy/8_stddev",2,0.7,0.7,us,7e+08,,,,,0
"copy/8_cv",2,1.4e+07,1.4e+07,us,0.15,,,,,0
"copy_BigO",,0.6,0.6,N,,,,,,
"copy_RMS",,0.1,0.1,,,,,,,
"bad",,,,,,,,true,"no file"
"shy",,,,,,,,false,"no GPU"
"fill/threads:2",9,2,2,s,,,,,,
"""


@pytest.mark.parametrize(
    "saved", [str, lambda text: text.replace(",", ";").replace(".5", ",5").replace("0.", "0,").replace("1.4", "1,4")]
)
def test_google_benchmarks_csv_reads_like_its_json(read, saved):
    same = [
        google_row("copy/8", 4.5, bytes_per_second=5e9, Tiles=3, threads=1),
        google_row("copy/8", 5.5, bytes_per_second=4e9, Tiles=3, threads=1),
        {"name": "bad", "error_occurred": True, "error_message": "no file"},
        {"name": "shy", "skipped": True, "skip_message": "no GPU"},
        google_row("fill/threads:2", 2, time_unit="s", threads=2),
    ]
    assert read(saved(GOOGLE_CSV)) == read(GOOGLE | {"benchmarks": same})
    with pytest.raises(RunFileError, match="file:18: the header has 11 cells, and this row 6"):
        read(saved(GOOGLE_CSV)[:-6])
