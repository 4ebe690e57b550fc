"""The rules of the layout that import-linter cannot check."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src"
PATHS = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(SOURCE.rglob("*.py"))
}
NODES = {module: list(ast.walk(ast.parse(path.read_text(encoding="utf-8")))) for module, path in PATHS.items()}
PUBLIC = [module for module in PATHS if not module.startswith("plait._src")]

GRAPH_CLASSES = [f"plait._src.model.graph.{name}" for name in ("variable", "structure", "function")]
OF_NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}
NAMESAKES = {"torch": {"_version"}, "training": {"_bind", "_evaluator"}}
"""What a package reads of PyTorch's objects or its own, under a name that another package happens to use too."""


def package_of(module):
    parts = module.split(".")
    if parts[1:2] != ["_src"]:
        return parts[0]
    return ".".join(parts[2:4] if parts[2:3] in (["engine"], ["model"]) else parts[2:3])


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def is_self(node):
    match node:
        case ast.Name("self" | "cls") | ast.Call(ast.Name("super")):
            return True
    return False


def attributes_defined(module):
    """By the bodies of its classes, or by assignment to `self`."""
    names = set()
    for node in NODES[module]:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self(node.value):
            names.add(node.attr)
        for member in node.body if isinstance(node, ast.ClassDef) else ():
            match member:
                case ast.FunctionDef(name) | ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]):
                    names.add(name)
    return set(filter(is_private, names))


def private_attributes_used(module):
    """On anything but `self`, each with its line."""
    for node in NODES[module]:
        match node:
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr" | "hasattr" | "setattr"), [owner, ast.Constant(str(name)), *_]
            ) if is_private(name) and not is_self(owner):
                yield name, node.lineno


def imports_that_run(module):
    """The modules of Plait that it imports anywhere, but for those that only a type checker does."""
    guards = [x for x in NODES[module] if isinstance(x, ast.If) and getattr(x.test, "id", "") == "TYPE_CHECKING"]
    skipped = {statement for guard in guards for statement in guard.body}
    found = set()
    for node in NODES[module]:
        if isinstance(node, ast.Import) and node not in skipped:
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node not in skipped:
            assert not node.level, f"{module} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            found.update(name if name in PATHS else node.module for name in names)
    return found.intersection(PATHS) - {module}


def test_no_package_uses_the_private_attributes_of_another():
    defined = {module: attributes_defined(module) for module in PATHS}
    owners = {}
    for module, names in defined.items():
        for name in names:
            owners.setdefault(name, set()).add(package_of(module))
    # Variables and functions go everywhere, so a like name in some other file of the package is no excuse.
    for module in GRAPH_CLASSES:
        owners.update(dict.fromkeys(defined[module], frozenset([package_of(module)])))
    trespasses = [
        f"{PATHS[module]}:{line}: {name}"
        for module in PATHS
        for name, line in private_attributes_used(module)
        if name in owners and package_of(module) not in owners[name]
        if name not in defined[module] | OF_NAMED_TUPLES | NAMESAKES.get(package_of(module), set())
    ]
    assert not trespasses, "\n".join(trespasses)


def test_no_package_imports_the_private_names_of_another():
    trespasses = [
        f"{PATHS[module]}:{node.lineno}: {alias.name}"
        for module in PATHS
        for node in NODES[module]
        if isinstance(node, ast.ImportFrom) and node.module in PATHS and package_of(node.module) != package_of(module)
        for alias in node.names
        if is_private(alias.name)
    ]
    assert not trespasses, "\n".join(trespasses)


def test_imports_form_no_circle():
    imports = {module: imports_that_run(module) for module in PATHS}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # Its error lists the circle.
    assert order.index("plait._src.engine.ir.program") < order.index("plait")


def test_public_modules_define_nothing_but_hooks_for_lazy_imports():
    definitions = [
        f"{module}.{node.name}"
        for module in PUBLIC
        for node in NODES[module]
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name not in ("__getattr__", "__dir__")
    ]
    assert not definitions


def test_the_api_reference_names_every_public_module():
    named = set(re.findall(r"plait(?:\.\w+)*", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    assert {module for module in PUBLIC if package_of(module) == "plait"} - named == {"plait.__main__"}


def test_no_file_under_src_needs_an_underscore():
    assert not [module for module in PATHS if any(map(is_private, module.split(".")[2:]))]


def places_that_match(pattern, exempt):
    return [
        f"{path}:{number}"
        for module, path in PATHS.items()
        if not module.endswith(exempt)
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if re.search(pattern, line, re.IGNORECASE)
    ]


def test_text_is_decoded_in_one_place():
    assert not places_that_match(r"utf.?8.sig|\\ufeff|\\xef\\xbb|BOM_UTF8|surrogateescape", ("base.text",))


def test_files_are_replaced_in_one_place():
    """The cache's entries need not reach the disk, and must not follow links."""
    writing = r"""open\(.*["'][wx]b?\+?["']\)|\.write_(text|bytes)\(|os\.(replace|rename)\("""
    assert not places_that_match(writing, ("base.drafts", "base.outputs", "backends.cache"))
