"""Keep the state as vLLM does by default. The caller must allocate it that way."""

from variants import Toggle

TOGGLE = Toggle(
    name="token_major",
    claim="Store the state as (slots, state_len, dim), so that each token's channels are contiguous.",
    layouts={"state": (0, 2, 1)},
)
