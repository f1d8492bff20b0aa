"""Ways to spoil bytes, and decoded documents, at random."""

ODD_VALUES = (
    *(None, True, 0, -1, 1, 255, 2**31, 2**63 - 1, 2**64 - 1, -(2**63)),
    *(0.5, 1e308, float("nan"), float("inf")),
    *("", "..", "../../escape", "\0", "[red]\x1b[2J\n", "é" * 300, "x" * 70_000),
    *([], {}, [[[[]]]], [0] * 5000, {"type": "Watch"}),
)


def spoil_bytes(data, random):
    start = random.randrange(len(data))
    stop = start + random.randrange(1, 20)
    return random.choice(
        [
            data[:start],
            data[:start] + bytes([data[start] ^ 1 << random.randrange(8)]) + data[start + 1 :],
            data[:start] + random.randbytes(stop - start) + data[stop:],
            data[:start] + data[stop:],
            data[:stop] + data[start:],
        ]
    )


def spoil_tree(tree, random):
    """Replace, drop or add one value somewhere in nested lists and dicts."""
    if not isinstance(tree, dict | list) or not tree or random.random() < 0.05:
        return random.choice(ODD_VALUES)
    tree = tree.copy()
    key = random.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    roll = random.random()
    if roll < 0.1:
        del tree[key]
    elif roll < 0.15 and isinstance(tree, dict):
        tree["surprise"] = random.choice(ODD_VALUES)
    else:
        tree[key] = spoil_tree(tree[key], random)
    return tree
