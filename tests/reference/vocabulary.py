"""Qwen3's real vocabulary, from the copy that its makers ship in the qwen-agent package."""

import base64
import os
from dataclasses import dataclass
from pathlib import Path

from gguf import GGUFWriter, TokenType

CACHE = Path(os.environ.get("COVEY_TEST_CACHE", Path.home() / ".cache/covey-tests"))
QWEN_SIZE = 151936
QWEN_MARKS = """
    <|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|>
    <|box_end|> <|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|>
    <|image_pad|> <|video_pad|> <tool_call> </tool_call> <|fim_prefix|> <|fim_middle|>
    <|fim_suffix|> <|fim_pad|> <|repo_name|> <|file_sep|> <tool_response> </tool_response>
    <think> </think>
"""


@dataclass(frozen=True)
class Vocabulary:
    # GGUF's name for the rules that split text into words.
    rules: str
    tokens: list[str]
    merges: list[tuple[str, str]]
    # The tokens that are matched whole.
    marks: list[str]

    def add_to(self, writer: GGUFWriter) -> None:
        kinds = {m: TokenType.CONTROL if "|" in m else TokenType.USER_DEFINED for m in self.marks}
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self.rules)
        writer.add_token_list(self.tokens)
        writer.add_token_types([kinds.get(token, TokenType.NORMAL) for token in self.tokens])
        writer.add_token_merges([" ".join(merge) for merge in self.merges])


def qwen(size: int = QWEN_SIZE) -> Vocabulary:
    """A smaller size keeps only the commonest tokens."""
    marks = QWEN_MARKS.split()
    lines = (CACHE / "qwen-agent/qwen_agent/utils/qwen.tiktoken").read_text().splitlines()
    # The first 256 tokens are the bytes, and those that do not print stand as letters from 256 on.
    raw = [base64.b64decode(line.split()[0]) for line in lines[: size - len(marks)]]
    printable = next(rank for rank, token in enumerate(raw) if token == b"\0")
    letters = {raw[rank][0]: 256 + rank - printable for rank in range(printable, 256)}
    tokens = [token.decode("latin-1").translate(letters) for token in raw]
    ranks = {token: rank for rank, token in enumerate(tokens)}
    merges = [last_merge(token, ranks) for token in tokens[256:]]
    tokens += marks
    tokens += [f"[PAD{number}]" for number in range(len(tokens), size)]
    return Vocabulary("qwen2", tokens, merges, marks)


def last_merge(token: str, ranks: dict[str, int]) -> tuple[str, str]:
    """The two parts that are left when commoner tokens have merged all that they can."""
    parts = list(token)
    while len(parts) > 2:
        pairs = range(len(parts) - 1)
        best = min(pairs, key=lambda i: ranks.get(parts[i] + parts[i + 1], len(ranks)))
        parts[best : best + 2] = [parts[best] + parts[best + 1]]
    return parts[0], parts[1]
