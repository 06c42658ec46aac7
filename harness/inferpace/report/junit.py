"""A comparison as a JUnit test report, with one test case for each cell."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from inferpace.results.cell import Finding
from inferpace.results.comparison import ComparisonResult
from inferpace.units import printable

_NOT_JUDGED = (Finding.NOT_RUN, Finding.REMOVED, Finding.KNOWN)


def to_junit(comparison: ComparisonResult) -> str:
    """The XML, with a failure for what fails the gate and an error for what has no answer."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=printable(f"{comparison.base} → {comparison.head}"))
    for cell in comparison.cells:
        details = "\n".join(map(printable, cell.remarks))
        name = f"{cell.backend} {cell.device}"
        case = SubElement(suite, "testcase", classname=printable(cell.model), name=name)
        if cell.failed:
            SubElement(case, "failure", message=cell.summary).text = details
        elif cell.is_undecided or cell.finding in _NOT_JUDGED:
            SubElement(case, "skipped", message=cell.summary).text = details
        elif details:
            SubElement(case, "system-out").text = details
    kind = "incomplete" if comparison.incomplete else "no answer"
    for why in map(printable, comparison.unanswered):
        SubElement(SubElement(suite, "testcase", classname=kind, name=why), "error")
    if comparison.notes:
        SubElement(suite, "system-out").text = "\n".join(map(printable, comparison.notes))
    counts = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in counts.items():
        suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
