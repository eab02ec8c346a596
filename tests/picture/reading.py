"""Reads pictures back, as a person would."""

import re
import xml.etree.ElementTree as ET

SVG = "{http://www.w3.org/2000/svg}"


def grid(picture, **options):
    """Each entry of a text picture, such as `12a`, by its row's and its column's headings."""
    lines = [line.split("|") for line in picture.text(**options).split("\n") if " |" in line]
    (_, top), *rows = lines
    ends = [(x[0], x.end()) for x in re.finditer(r"[-+]*\d+", top)]
    return {
        (heading.strip(), column): entry[0]
        for heading, row in rows
        for entry in re.finditer(r"\S+", row)
        for column, end in ends
        if entry.start() < end <= entry.end()
    }


def signed(picture, sign):
    return {spot for spot, entry in grid(picture).items() if entry.endswith(sign)}


def spot(*at):
    return ",".join(map(str, at[:-1])), str(at[-1])


def prose(picture):
    return " ".join(picture.text().split())


def svg_labels(picture):
    (group,) = ET.fromstring(picture.svg()).iterfind(f".//{SVG}g[@class='labels']")
    return [label.text for label in group]


def instructions(picture):
    """The summary of each instruction of the page, and the rows of its chart."""
    parts = re.findall(r"<template>.*?<p>(.*?)</p>(.*?)</template>", picture.html(), re.S)
    return [(summary, chart.count('class="wavefront"')) for summary, chart in parts]
