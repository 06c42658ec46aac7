"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from inferpace.metrics import MetricGroup

Models = Annotated[
    list[str] | None,
    Argument(
        metavar="[MODEL]...",
        help="Model files or folders, names from the suite, or ops:NAME. None: the whole suite.",
        show_default=False,
    ),
]
SuiteModels = Annotated[
    list[str] | None,
    Argument(metavar="[MODEL]...", help="Names from the suite. None: all.", show_default=False),
]
Suite = Annotated[
    Path | None, Option("--suite", metavar="FILE", help="The suite. Default: inferpace.toml.")
]
Backends = Annotated[
    list[str] | None,
    Option("--backend", metavar="NAME", help="openvino, onnxruntime, opencv... Repeatable."),
]
Devices = Annotated[
    list[str] | None,
    Option("-d", "--device", metavar="NAME", help="CPU, CPU-bf16, GPU, CUDA... Repeatable."),
]
Shape = Annotated[
    str | None,
    Option("--shape", metavar="SHAPES", help="'[1,3,224,224]' or 'x[1,3,224,224],mask[1,32]'."),
]
Inputs = Annotated[
    str | None,
    Option(
        "--inputs",
        metavar="PATH",
        help="Images, arrays, a file of texts, a folder, or values: 'rate=16000,size=[48,64]'.",
    ),
]
Prompts = Annotated[
    Path | None,
    Option("--prompts", metavar="FILE", help="A language model's prompts: .txt, .jsonl or .csv."),
]
PromptTokens = Annotated[
    str | None,
    Option("--prompt-tokens", metavar="LIST", help="The prompts' length, or several: 32,512."),
]
NewTokens = Annotated[
    str | None,
    Option("--new-tokens", metavar="LIST", help="How many tokens to generate. Default: 32."),
]
Expected = Annotated[
    Path | None,
    Option("--expected", metavar="PATH", help="Your own outputs as the baseline: .npz or .pb."),
]
PyTorch = Annotated[
    str | None,
    Option("--pytorch", metavar="SOURCE", help="The model's source: FILE.pt2 or FILE.py:FUNCTION."),
]
Labels = Annotated[
    Path | None,
    Option(
        "--labels",
        metavar="PATH",
        help="A folder for each class, or a CSV, JSON Lines, .npy, idx or COCO file.",
    ),
]
Classes = Annotated[
    Path | None,
    Option(
        "--classes", metavar="FILE", help="The classes' names, one to a line. Default: config.json."
    ),
]
Task = Annotated[
    str | None,
    Option("--task", metavar="KIND", help="classification, detection or embedding."),
]
MaxDrop = Annotated[
    str | None,
    Option("--max-drop", metavar="SIZE", help="How far accuracy may fall. Default: 1%, one point."),
]
Renames = Annotated[
    list[str] | None,
    Option("--rename", metavar="HEAD=BASE", help="Pair an input or output that has two names."),
]
Threads = Annotated[
    str | None,
    Option(
        "--threads", metavar="N", help="A number, auto or performance. Default: the usable cores."
    ),
]
Timeout = Annotated[
    float | None,
    Option(
        "--timeout",
        metavar="SECONDS",
        min=0.1,
        max=1e6,
        help="When a silent runtime counts as hung.",
    ),
]
Only = Annotated[
    str | None, Option("--only", metavar="LIST", help=f"Some of {','.join(MetricGroup)}.")
]
Quick = Annotated[bool, Option("--quick", help="A first look, with no uncertainty.")]
Json = Annotated[
    Path | None, Option("--json", metavar="FILE", help="Also write the results to this file.")
]
With = Annotated[
    list[str] | None,
    Option("--with", metavar="SIDE", help="Run under other requirements or another interpreter."),
]
Base = Annotated[
    list[str] | None,
    Option(metavar="SIDE", help="onnxruntime==1.20.1, a wheel, an interpreter or a backend."),
]
Head = Annotated[
    list[str] | None,
    Option(metavar="SIDE", help="The same. Left out, either is the current runtimes."),
]
Named = Annotated[
    list[str] | None,
    Option("--model", metavar="NAME", help="Only this model of the suite. Repeatable."),
]
Threshold = Annotated[
    list[str] | None,
    Option(
        "--threshold",
        metavar="SIZE",
        help="The change that counts: 5%, or memory=20%. Default: 3%.",
    ),
]
Budget = Annotated[
    float | None,
    Option(
        "--budget",
        metavar="SECONDS",
        min=1,
        help="The time for one cell. Default: 120, and up to 900 for a slow model.",
    ),
]
Markdown = Annotated[
    Path | None, Option("--markdown", metavar="FILE", help="Write a summary for a pull request.")
]
Html = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Write a page with every ratio.")
]
Machine = Annotated[
    str | None,
    Option("--machine", metavar="NAME", help="File the results under this name, not the host's."),
]
Requests = Annotated[
    str | None,
    Option("--requests", metavar="LIST", help="Also time so many requests in flight: 1,2,4,8."),
]
Junit = Annotated[Path | None, Option("--junit", metavar="FILE", help="Write a JUnit test report.")]
All = Annotated[bool, Option("--all", help="Time the cells that have not changed, too.")]
