"""The convolutional LSTM with peepholes (equations 1 to 6)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class LSTMState(NamedTuple):
    """The hidden and cell states, both [N, hidden_channels, H, W]. The cell state is always float32."""

    hidden: Tensor
    cell: Tensor


class ConvLSTM(nn.Module):
    """A ConvLSTM cell whose gates take the frame's term precomputed, so that overlapping windows can reuse it.

    Args:
        input_channels: Channels of the input other than the frame.
        hidden_channels: Channels of the hidden and cell states.
    """

    def __init__(self, input_channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.gates = nn.Conv2d(input_channels + hidden_channels, 4 * hidden_channels, 3, padding=1, bias=False)
        # One weight per channel, not per position, so that the same weights fit crops and whole frames.
        self.peepholes = nn.Parameter(torch.zeros(3, hidden_channels))

    def forward(self, frame_projection: Tensor, inputs: Tensor, state: LSTMState) -> LSTMState:
        """Run one time step.

        Args:
            frame_projection: The frame's term and the bias of all four gates, [N, 4 * hidden_channels, H, W].
            inputs: [N, input_channels, H, W].
            state: The state after the previous time step.
        """
        logits = self.gates(torch.cat([inputs, state.hidden], dim=1)).add_(frame_projection)
        # The cell state stays in float32 under bfloat16 autocast.
        input_logits, forget_logits, output_logits, candidate = (part.float() for part in logits.chunk(4, dim=1))
        input_peephole, forget_peephole, output_peephole = self.peepholes[..., None, None]
        input_gate = torch.addcmul(input_logits, input_peephole, state.cell).sigmoid_()  # equation 2
        forget_gate = torch.addcmul(forget_logits, forget_peephole, state.cell).sigmoid_()  # equation 3
        cell = torch.addcmul(forget_gate * state.cell, input_gate, candidate.tanh())  # equation 5
        output_gate = torch.addcmul(output_logits, output_peephole, cell).sigmoid_()  # equation 4
        hidden = output_gate * cell.tanh()  # equation 6
        return LSTMState(hidden=hidden.to(logits.dtype), cell=cell)
