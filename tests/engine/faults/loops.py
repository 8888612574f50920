"""Ways to make a list of factories. It needs no package, so that any Python can run it."""

from functools import partial

# Each leaves its factories in `fns`, or hands them to `use`. A mistake names its variable.
MISTAKES = [
    ("i", "fns = [lambda: make(i) for i in range(3)]"),
    ("i", "fns = [lambda: make(i) for i in range(5) if i % 2]"),
    ("i", "fns = tuple(lambda: make(i) for i in range(3))"),
    ("i", "fns = [lambda: make(i) for i in range(2) for _ in range(2)]"),
    ("j", "fns = [lambda: make(j) for _ in range(2) for j in range(2)]"),
    ("cfg", "fns = [lambda: make(**cfg) for _, cfg in enumerate([{}, {}])]"),
    ("i", "fns = [partial(lambda a: make(i), 1) for i in range(3)]"),
    ("i", "fns = [lambda: [make(i) for _ in 'a'][0] for i in range(3)]"),
    ("i", "fns = []\nfor i in range(3):\n    fns.append(lambda: make(i))"),
    ("i", "fns = []\nfor i in 'ab':\n    for _ in 'ab':\n        fns.append(lambda: make(i))"),
    ("i", "fns, i = [], 0\nwhile i < 3:\n    fns.append(lambda: make(i))\n    i += 1"),
    (
        "seed",
        "fns = []\nfor i in range(3):\n    seed = i + 1\n    def thunk():\n"
        "        return make(seed)\n    fns.append(thunk)",
    ),
    ("i", "for trial in range(2):\n    use([lambda: make(i) for i in range(3)])"),
]
SOUND = [
    "fns = [lambda i=i: make(i) for i in range(3)]",
    "fns = [partial(make, i) for i in range(3)]",
    "fns = [lambda: make() for i in range(3)]",
    "cfg = {}\nfns = [lambda: make(**cfg) for _ in range(3)]",
    "cfg = {}\nfns = [lambda i=i: make(i, **cfg) for i in range(3)]",
    "cfg = {}\nfns = [lambda: make(**cfg)] * 3",
    "cfg = {}\nfns = []\nfor i in range(3):\n    fns.append(lambda: make(**cfg))",
    "def maker(i):\n    return lambda: make(i)\nfns = [maker(i) for i in range(3)]",
    "fns = [(lambda i: lambda: make(i))(i) for i in range(3)]",
    "for i in range(3):\n    pass\nfns = [lambda: make(i) for _ in range(3)]",
    "for size in (1, 2):\n    use([lambda: make(size) for _ in range(3)])",
    "for size in (1, 2):\n    fns = []\n    for _ in 'ab':\n"
    "        fns.append(lambda: make(size))\n    use(fns)",
    "for i in range(3):\n    use([lambda: make(i)] * 2)",
]
PLACES = ["module", "function", "finished function"]


def run(code, place, make, use):
    """Run the code, which has no source file, and have `use` called with its factories."""
    last = "" if "use(" in code else "\nreturn fns" if place == PLACES[2] else "\nuse(fns)"
    code += last
    if place != "module":
        call = "use(main())" if "return" in last else "main()"
        code = "def main():\n    " + code.replace("\n", "\n    ") + f"\n{call}"
    exec(compile(code, "<cell>", "exec"), {"make": make, "use": use, "partial": partial})
