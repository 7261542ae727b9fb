"""The refusal of pickled score files, with a command that converts them to JSON."""

import shlex
from pathlib import Path

from vadbench.errors import InputError

TORCH_SUFFIXES = (".pt", ".pth")
PICKLE_SUFFIXES = (".pkl", ".pickle", *TORCH_SUFFIXES)
PICKLE_SIGNATURES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
# The module to import, and an expression that loads the file `p`.
PICKLE_LOADER = "pickle", "pickle.loads(p.read_bytes(), encoding='latin1')"
LOADERS_BY_SUFFIX = {
    ".npy": ("numpy", "numpy.load(p, allow_pickle=True, encoding='latin1')"),
    ".npz": ("numpy", "dict(numpy.load(p, allow_pickle=True, encoding='latin1'))"),
    **dict.fromkeys(TORCH_SUFFIXES, ("torch", "torch.load(p, 'cpu', weights_only=False)")),
}


def is_pickle(path: Path) -> bool:
    """Return True if the suffix or the first bytes of `path` are those of a pickle or a PyTorch file."""
    with path.open("rb") as file:
        return path.suffix.lower() in PICKLE_SUFFIXES or file.read(2) in PICKLE_SIGNATURES


def create_pickle_error(path: Path, source_path: Path) -> InputError:
    """Return the error for the pickle `path`. Its last line converts `source_path`: that file, or its directory."""
    module, expression = LOADERS_BY_SUFFIX.get(path.suffix.lower(), PICKLE_LOADER)
    output_path = f"{source_path.resolve()}.json"
    arguments = [output_path, str(source_path)]
    if source_path == path:
        statement = f"p = Path(sys.argv[2]); scores = {expression}"
    else:
        arguments.append(f"[!.]*{path.suffix}")
        statement = f"scores = {{p.stem: {expression} for p in Path(sys.argv[2]).glob(sys.argv[3])}}"
    code = (
        f"import json, sys, {module}; from pathlib import Path; {statement}; "
        "text = json.dumps(scores, default=lambda value: value.tolist()); open(sys.argv[1], 'x').write(text)"
    )
    return InputError(
        f"{path} contains pickled objects, and is not read because unpickling can execute arbitrary code. "
        f"If you trust its source, convert it with this command, then grade {output_path}:\n"
        f'python -c "{code}" {shlex.join(arguments)}'
    )
