"""The subcommands of `p3o data`."""

from p3o_datasets.commands import exchange, inspection, labelling

COMMANDS = {
    "list": inspection.list_episodes,
    "verify": inspection.verify,
    "label": labelling.label,
    "suggest": labelling.suggest,
    "trim": labelling.trim,
    "delete": labelling.delete,
    "restore": labelling.restore,
    "merge": exchange.merge,
    "import": exchange.import_laps,
    "export": exchange.export,
    "gif": exchange.gif,
}
