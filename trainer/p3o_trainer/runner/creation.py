from p3o_trainer.runner.checkpoint import create_run

__all__ = ["create_run"]
