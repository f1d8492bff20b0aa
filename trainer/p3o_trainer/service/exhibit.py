from p3o_trainer.service.scheduler import RunViewer as Exhibit

__all__ = ["Exhibit"]
