"""The subcommands of `p3o data`."""

from p3o_datasets.commands import editing, exchange, inspection

COMMANDS = {
    "list": inspection.list_episodes,
    "summary": inspection.summary,
    "verify": inspection.verify,
    "label": editing.label,
    "suggest": editing.suggest,
    "trim": editing.trim,
    "delete": editing.delete,
    "restore": editing.restore,
    "empty-bin": editing.empty_bin,
    "rename": editing.rename,
    "merge": editing.merge,
    "import": exchange.import_episodes,
    "export": exchange.export,
    "gif": exchange.gif,
}
