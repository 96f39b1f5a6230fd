"""Defines fifty short jobs on the standard library. benchmarks/checks.py makes pull requests against this code."""

import ast
import base64
import bisect
import collections
import copy
import csv
import datetime
import decimal
import difflib
import fractions
import functools
import hashlib
import heapq
import html
import io
import ipaddress
import itertools
import json
import math
import operator
import pathlib
import pickle
import random
import re
import shlex
import sqlite3
import statistics
import struct
import textwrap
import tomllib
import unicodedata
import urllib.parse
import xml.etree.ElementTree as ElementTree
import zlib

REPEATS = 20
MORE = {}  # by job: the repeats that a pull request adds

_chance = random.Random(0)
NUMBERS = [_chance.random() for _ in range(200)]
ORDERED = sorted(NUMBERS)
WORDS = ["".join(_chance.choices("abcdefgh", k=_chance.randint(2, 7))) for _ in range(120)]
TEXT = " ".join(WORDS)
DATA = TEXT.encode() * 8
RECORDS = [{"name": word, "size": len(word), "tags": [word[:2], 1.5]} for word in WORDS[:12]]
JSON, PICKLE, ZIPPED = json.dumps(RECORDS), pickle.dumps(RECORDS), zlib.compress(DATA)
XML = "<rows>" + "".join(f'<row name="{word}">{word}</row>' for word in WORDS[:12]) + "</rows>"
DATABASE = sqlite3.connect(":memory:")
DATABASE.execute("create table words as select value as word from json_each(?)", [json.dumps(WORDS)])


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def primes(limit):
    return [n for n in range(2, limit) if all(n % d for d in range(2, math.isqrt(n) + 1))]


def failing(count):
    for key in range(count):
        try:
            {}[key]
        except KeyError:
            continue


class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y


JOBS = {
    "sort": lambda: sorted(NUMBERS),
    "sort_by_key": lambda: sorted(WORDS, key=len),
    "heap": lambda: heapq.nsmallest(10, NUMBERS),
    "bisect": lambda: [bisect.bisect(ORDERED, x) for x in NUMBERS[:80]],
    "counter": lambda: collections.Counter(WORDS).most_common(3),
    "deque": lambda: collections.deque(range(600), 16),
    "dict": lambda: {word: n for n, word in enumerate(WORDS)},
    "set": lambda: set(WORDS) & set(WORDS[::2]),
    "deepcopy": lambda: copy.deepcopy(RECORDS[:2]),
    "objects": lambda: [Point(n, n) for n in range(50)],
    "exceptions": lambda: failing(40),
    "recursion": lambda: fibonacci(11),
    "primes": lambda: primes(40),
    "generator": lambda: sum(n * n for n in range(300)),
    "reduce": lambda: functools.reduce(operator.add, NUMBERS),
    "permutations": lambda: list(itertools.permutations(range(5))),
    "trigonometry": lambda: [math.sin(x) for x in NUMBERS],
    "big_integers": lambda: pow(3, 2**64 - 59, 2**255 - 19),
    "decimal": lambda: decimal.Decimal(2).ln(),
    "fractions": lambda: sum(fractions.Fraction(1, n) for n in range(1, 9)),
    "statistics": lambda: (statistics.fmean(NUMBERS), statistics.median(NUMBERS)),
    "shuffle": lambda: _chance.sample(WORDS, 30),
    "json_write": lambda: json.dumps(RECORDS),
    "json_read": lambda: json.loads(JSON),
    "pickle_write": lambda: pickle.dumps(RECORDS),
    "pickle_read": lambda: pickle.loads(PICKLE),
    "csv": lambda: csv.writer(io.StringIO()).writerows([WORDS[:8]] * 8),
    "toml": lambda: tomllib.loads('[a]\nb = "c"\nd = [1, 2]\n'),
    "xml": lambda: ElementTree.fromstring(XML),
    "struct": lambda: struct.unpack("200d", struct.pack("200d", *NUMBERS)),
    "base64": lambda: base64.b64decode(base64.b64encode(DATA)),
    "compress": lambda: zlib.compress(DATA[:600]),
    "decompress": lambda: zlib.decompress(ZIPPED),
    "sha256": lambda: hashlib.sha256(DATA * 2).digest(),
    "blake2": lambda: hashlib.blake2b(DATA).digest(),
    "regex_find": lambda: re.findall(r"\b\w*ab\w*", TEXT),
    "regex_replace": lambda: re.sub("[ae]", "*", TEXT),
    "split_join": lambda: "-".join(TEXT.upper().split()),
    "format": lambda: [f"{x:8.3f}" for x in NUMBERS[:40]],
    "wrap": lambda: textwrap.wrap(TEXT[:100], 30),
    "diff": lambda: difflib.SequenceMatcher(None, TEXT[:16], TEXT[8:24]).ratio(),
    "shell_words": lambda: shlex.split(TEXT[:24]),
    "escape": lambda: [html.escape(word) for word in WORDS[:50]],
    "normalize": lambda: unicodedata.normalize("NFD", "Größe élan " * 30),
    "url": lambda: urllib.parse.urlencode({word: word for word in WORDS[:8]}),
    "paths": lambda: [pathlib.PurePosixPath("a", word).with_suffix(".py") for word in WORDS[:3]],
    "addresses": lambda: ipaddress.ip_address("192.0.2.7") in ipaddress.ip_network("192.0.2.0/24"),
    "dates": lambda: [(datetime.date(2020, 1, 1) + datetime.timedelta(n)).isoformat() for n in range(15)],
    "parse": lambda: ast.parse("total = sum(x * y for x, y in pairs)"),
    "sqlite": lambda: DATABASE.execute("select count(*) from words where word like '%a%'").fetchall(),
}


def run(name):
    job = JOBS[name]
    for _ in range(REPEATS + MORE.get(name, 0)):
        job()
