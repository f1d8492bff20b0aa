"""LUSR's cycle-consistent autoencoding (Xing et al., 2021), which learns a code for content."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import l1_loss, mse_loss

from p3o_trainer.algos.stage import Count, Learner, Materials, Positive, Stage
from p3o_trainer.nets.vae import CONTENT, CodeDecoder, Codes, without_dashboard

Encode = Callable[[Tensor], Codes]
Decode = Callable[[Tensor, Tensor], Tensor]


class LUSR(Stage, frozen=True, kw_only=True):
    rate: Positive = 2e-3
    images: Count = 4000
    """Number of images sampled from each variant."""
    minibatch_size: Count = 12
    """Number of images from each variant in one update."""
    kl_weight: float = 0.2
    """At LUSR's own 10, the content code of these smaller images collapses."""
    reverse_weight: float = 0.003

    def start(self, materials: Materials) -> Learner:
        return LUSRLearner(self, materials)


class LUSRLearner(Learner):
    def __init__(self, stage: LUSR, materials: Materials) -> None:
        super().__init__()
        agent = materials.agent
        self.stage, self.images = stage, materials.lusr_images(stage.images)
        self.encoder = agent.get_submodule("coder")
        self.extras["decoder"] = CodeDecoder(agent.config.size).to(agent.device)
        self.optimise([*self.encoder.parameters(), *self.extras.parameters()], stage.rate)

    def update(self, progress: float) -> float:
        stage, decoder = self.stage, self.extras["decoder"]
        picks = [each[torch.randint(len(each), (stage.minibatch_size,))] for each in self.images]
        scenes = without_dashboard(torch.cat(picks))
        codes = self.encoder(scenes)
        forward = forward_cycle_loss(scenes, codes, decoder, len(picks), stage.kl_weight)
        reverse = reverse_cycle_loss(codes.style.detach(), self.encoder, decoder)
        return self.descend(forward + stage.reverse_weight * reverse, progress)


def forward_cycle_loss(
    scenes: Tensor, codes: Codes, decode: Decode, variants: int, kl_weight: float
) -> Tensor:
    """Rebuild each image with its own style code, and with that of another image of its variant.

    The batch has equally many images of each variant, grouped by variant.
    """
    variance = codes.log_variance.exp()
    content = codes.content + variance.sqrt() * torch.randn_like(variance)
    borrowed = torch.unflatten(codes.style, 0, (variants, -1)).roll(1, 1).flatten(0, 1)
    divergence = 0.5 * (codes.content.square() + variance - 1 - codes.log_variance).sum()
    # The errors are in units of the whole range of levels, as the weight assumes.
    errors = [mse_loss(decode(content, style), scenes) / 4 for style in (codes.style, borrowed)]
    return errors[0] + errors[1] + 2 * kl_weight * divergence / scenes.numel()


def reverse_cycle_loss(styles: Tensor, encode: Encode, decode: Decode) -> Tensor:
    """One content drawn under two style codes must be read back as the same content."""
    content = torch.randn(len(styles), CONTENT, device=styles.device)
    with torch.no_grad():
        first, second = decode(content, styles), decode(content, styles.roll(len(styles) // 2, 0))
    return l1_loss(encode(first).content, encode(second).content)
