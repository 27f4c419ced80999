"""The proof that a load was the work that the spec asks for, and the quality of the answers."""

import re
import unicodedata
from collections import Counter, defaultdict
from statistics import fmean

from benchlib.core.contracts import Failure, Invalid
from benchlib.core.settings import Settings
from benchlib.core.tasks import INAPPLICABLE, REACHED, Outcome
from benchlib.kinds.serve.client import Load
from benchlib.kinds.serve.prompts import FRESH_WORDS
from benchlib.kinds.serve.replies import REASONING, Fate, Reply

# A model may spell a text with other tokens than the tokenizer would.
_RESPELLING = 0.05
_MOST_SHORTFALL = 0.02
_USUAL_TEMPLATE_TOKENS = 100
_MOST_LAG_SHARE, _HARMLESS_LAG_MS = 0.05, 1
# A number is one word with its sign and its decimals, so that 4 is found in neither -4 nor 4.5.
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"(?<!\w)-?\d+(?:[.,]\d+)*(?![a-z\d])|[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_UNSEEN_REASONING = (
    "kept its reasoning to itself, so only its own count vouches for those tokens, and its first token came after them"
)
_LETTER_BY_CHANCE = (
    "some replies hold their one-letter answer among other words, perhaps by chance; set `quality_metric: exact_match`"
)


def completed(replies: list[Reply]) -> list[Reply]:
    return [reply for reply in replies if reply.fate == Fate.COMPLETED]


def by_turn(replies: list[Reply]) -> dict[int, list[Reply]]:
    turns = defaultdict(list)
    for reply in replies:
        turns[reply.exchange.turn].append(reply)
    return turns


def cached_counts(replies: list[Reply], among: list[Reply]) -> list[int]:
    """SGLang and vLLM have left the count out where it is 0, so one reply `among` all shows that they give it."""
    is_given = any(reply.cached_tokens is not None for reply in among)
    return [reply.cached_tokens or 0 for reply in replies if is_given and reply.claimed_tokens is not None]


def losses(replies: list[Reply], what: str = "requests") -> str:
    """In words, or nothing if there are none."""
    lost = [reply for reply in replies if reply.fate != Fate.COMPLETED]
    counts = ", ".join(
        f"{count} {fate.replace('_', ' ')}" for fate, count in Counter(reply.fate for reply in lost).items()
    )
    return f"{len(lost)} of {len(replies)} {what} were lost ({counts}); the first: {lost[0].cause}" if lost else ""


def loses_too_many(replies: list[Reply], settings: Settings) -> bool:
    return bool(1 - len(completed(replies)) / len(replies) > settings["tolerated_losses"] + 1e-9)


def check_client(load: Load, replies: list[Reply]) -> None:
    waits = [reply.ttft_ms for reply in completed(replies) if reply.ttft_ms]
    if waits and (lag := 1000 * load.lag_seconds) > max(_MOST_LAG_SHARE * fmean(waits), _HARMLESS_LAG_MS):
        raise Invalid(
            f"the client fell behind by {lag:.3g} ms on average, where the first token took {fmean(waits):,.0f} ms; "
            "leave it a core, with fewer `threads` for the server, or offer less load"
        )


def check_load(load: Load, replies: list[Reply], settings: Settings, outcome: Outcome) -> None:
    if not (whole := completed(replies)):
        raise Failure(losses(replies))
    if loses_too_many(replies, settings):
        raise Invalid(f"with `tolerated_losses` at {settings['tolerated_losses']:g}, {losses(replies)}")
    if len(whole) < len(replies):
        outcome.caveats.append("lost some requests, whose tokens do not count and whose latencies are unknown")
    if not any(reply.chunks or reply.unseen_reasoning_tokens for reply in whole):
        raise Invalid("no answer held any text")
    check_client(load, replies)
    outcome.checks += ["requests", "client kept up"]
    _check_counts(whole, outcome)
    _check_lengths(whole, settings, outcome)
    _check_prompts(whole, outcome)
    _check_cache(whole, settings, outcome)


def _check_counts(replies: list[Reply], outcome: Outcome) -> None:
    told = [reply for reply in replies if reply.claimed_tokens is not None]
    if len(told) < len(replies):
        outcome.caveats.append("sent no usage, so its tokens were counted by the tokenizer alone")
    if not told:
        outcome.unchecked["token counts"] = "the server sends no usage"
        return
    claimed, counted = sum(reply.tokens for reply in told), sum(reply.counted_tokens for reply in told)
    unseen = sum(map(_tokens_without_text, told))
    # An answer that begins or ends within a word may take one token more to spell.
    margin = _RESPELLING * counted
    if not -len(told) - margin <= claimed - counted <= unseen + margin:
        raise Invalid(
            f"the server says that it sent {claimed:,} tokens, and their text has {counted:,}; "
            "if `tokenizer` is the model's, the server miscounts or holds text back"
        )
    outcome.checks.append("token counts")
    if sum(reply.unseen_reasoning_tokens for reply in told if not reply.reasoning) > margin:
        outcome.caveats.append(_UNSEEN_REASONING)
    elif claimed - counted > len(told) + margin:
        outcome.caveats.append("made tokens that have no text, such as markers, for which only its own count vouches")


def _tokens_without_text(reply: Reply) -> int:
    """The most that it can have had. None explains a count beyond the length that was asked for."""
    if reply.tokens > reply.exchange.asked_tokens:
        return 0
    between = max(reply.silent_events, reply.pause_tokens, reply.finish_reason == "stop")
    # What one answer does not need of its room is no excuse for another.
    needed = max(reply.tokens - reply.counted_tokens, 1)
    return min(reply.unseen_reasoning_tokens + reply.marker_tokens + between, needed)


def _check_lengths(replies: list[Reply], settings: Settings, outcome: Outcome) -> None:
    asked, made = sum(reply.exchange.asked_tokens for reply in replies), sum(reply.tokens for reply in replies)
    short = [reply for reply in replies if reply.tokens < reply.exchange.asked_tokens]
    # Without usage, the count is only as good as the tokenizer's spelling.
    margin = _MOST_SHORTFALL if all(reply.claimed_tokens is not None for reply in replies) else _RESPELLING
    if made > (1 + margin) * asked + len(replies):
        raise Invalid(f"the server sent {made:,} tokens where {asked:,} were asked for, so it ignores max_tokens")
    if settings["ignore_eos"] is False:
        outcome.unchecked["full answers"] = "the spec lets answers end early"
        outcome.caveats += ["ended answers early, so its rivals may have done other work"] if short else []
    elif made < (1 - margin) * asked:
        raise Invalid(
            f"{len(short)} of {len(replies)} answers stopped early, with {made:,} of {asked:,} tokens in all, which is "
            "not equal work; lower `output_tokens`, see to the server's context, or accept it with `ignore_eos: false`"
        )
    else:
        outcome.checks.append("full answers")


def _check_prompts(replies: list[Reply], outcome: Outcome) -> None:
    if not (told := [reply for reply in replies if reply.claimed_prompt_tokens is not None]):
        outcome.unchecked["whole prompts"] = "the server sends no usage"
        return
    for reply in told:
        if (reply.claimed_prompt_tokens or 0) < (1 - _RESPELLING) * reply.prompt_tokens - 1:
            raise Invalid(
                f"the server read {reply.claimed_prompt_tokens:,} tokens of a prompt of {reply.prompt_tokens:,}; "
                "if `tokenizer` is the model's, give the server a longer context"
            )
    added = fmean((reply.claimed_prompt_tokens or 0) - reply.prompt_tokens - 2 * reply.tool_tokens for reply in told)
    if added > max(fmean(reply.prompt_tokens for reply in told), _USUAL_TEMPLATE_TOKENS):
        outcome.caveats.append("counted over twice the tokens that its prompts hold, so it adds to them or miscounts")
    outcome.checks.append("whole prompts")


def _check_cache(replies: list[Reply], settings: Settings, outcome: Outcome) -> None:
    if settings["repeat_prompts"]:
        outcome.unchecked["no cached prompts"] = "the spec repeats its prompts"
        outcome.caveats.append("got prompts that it may have seen before, so a cache may have served them")
    elif not cached_counts(replies, replies):
        outcome.unchecked["no cached prompts"] = INAPPLICABLE + "every prompt was new, and the server reports no cache"
    else:
        for turn in by_turn([reply for reply in replies if reply.claimed_tokens is not None]).values():
            # What the server adds is its chat template, which all prompts share.
            added = fmean(max((reply.claimed_prompt_tokens or 0) - reply.prompt_tokens, 0) for reply in turn)
            shared = added + fmean(reply.history_tokens or settings["prefix_tokens"] for reply in turn)
            if (cached := fmean(cached_counts(turn, replies))) > shared + FRESH_WORDS:
                raise Invalid(
                    f"the server took {cached:,.0f} tokens of a prompt from a cache, and they share {shared:,.0f}"
                )
        outcome.checks.append("no cached prompts")


def add_quality(replies: list[Reply], settings: Settings, outcome: Outcome) -> None:
    """How many of the user's questions the server answers rightly."""
    if lost := losses(replies, "questions"):
        raise Invalid(lost)
    marks = [mark(reply.answer, reply.exchange.prompt.answers) for reply in replies]
    outcome.metrics |= {name: fmean(marked[name] for marked in marks) for name in marks[0]}
    outcome.checks.append("answers")
    if any(reply.finish_reason == "length" and not its["accuracy"] for reply, its in zip(replies, marks, strict=True)):
        outcome.warnings.append("some wrong answers ended at their limit; give the questions more `output_tokens`")
    name, target = settings["quality_metric"], settings["quality"]
    if name == "accuracy" and any(map(_may_be_chance, replies)):
        outcome.warnings.append(_LETTER_BY_CHANCE)
    if target:
        outcome.metrics[REACHED] = int(outcome.metrics[name] >= target)
    if target and not outcome.metrics[REACHED]:
        outcome.reason = f"missed the target of {target:g}: its {name} is {outcome.metrics[name]:.4g}"


def _may_be_chance(reply: Reply) -> bool:
    """The answer A is found in "B is a good choice"."""
    letters = tuple(answer for answer in reply.exchange.prompt.answers if re.fullmatch("[a-z]", _words(answer)))
    marks = mark(reply.answer, letters)
    return marks["accuracy"] and not marks["exact_match"]


def mark(reply: str, answers: tuple[str, ...]) -> dict[str, bool]:
    said, right = _words(REASONING.sub("", reply)), list(map(_words, answers))
    return {"accuracy": any(f" {answer} " in f" {said} " for answer in right), "exact_match": said in right}


def _words(text: str) -> str:
    """A text that has none, such as `>=`, stands for itself."""
    plain = _THOUSANDS.sub("", unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-"))
    return " ".join(_WORD.findall(plain) or plain.split())
