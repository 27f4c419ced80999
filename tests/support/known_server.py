"""A server in OpenAI's streaming protocol, with known delays and planted faults. Each word is one token.

It notes in `--stamps` what it was asked, and when it sent the first and the last token, on time.perf_counter.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path

WORDS = ["".join(each) for each in itertools.product("bcdfg", "aeiou", "klmnp", "aeiou")]
# What a chat template adds to each prompt.
TEMPLATE_TOKENS = 7
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
KIND_OF_EVENT = {"object": "chat.completion.chunk"}
SO_TIMESTAMPNS = 35
STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"


def tokenizer_json():
    vocabulary = {word: number for number, word in enumerate(["?", *WORDS])}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"}
    return json.dumps({"added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model})


def command(*flags):
    return [sys.executable, "-S", __file__, "--port", "{port}", *map(str, flags)]


def stamps_in(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def delays(stamps, tokens_per_chunk=1):
    """The mean TTFT and TPOT in milliseconds, as the server saw them."""
    first = sum(each["first"] - each["received"] for each in stamps)
    later = sum((each["last"] - each["first"]) / (each["tokens"] - tokens_per_chunk) for each in stamps)
    return 1000 * first / len(stamps), 1000 * later / len(stamps)


class Connection:
    """It asks the kernel when a request arrived, since a busy server reads it later than that."""

    def __init__(self, link):
        self.link, self.write = link, link.sendall
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setblocking(True)

    async def read(self):
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self.link, readable.set)
        await readable.wait()
        loop.remove_reader(self.link)
        data, notes, *_ = self.link.recvmsg(1 << 16, 64)
        if not data:
            raise ConnectionError
        now, self.arrived = time.time_ns(), time.perf_counter()
        for _, _, stamp in notes:  # there is none in the first moments, while the kernel turns stamping on
            seconds, nanoseconds = struct.unpack("qq", stamp)
            self.arrived -= (now - seconds * 10**9 - nanoseconds) / 1e9
        return data

    async def request(self):
        data = b""
        while b"\r\n\r\n" not in data:
            data += await self.read()
        head, body = data.split(b"\r\n\r\n", 1)
        start, *lines = head.decode().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        while len(body) < int(headers["Content-Length"]):
            body += await self.read()
        return start.split()[1], headers, json.loads(body)


class Server:
    def __init__(self, given):
        self.given, self.numbers, self.started = given, itertools.count(1), time.perf_counter()
        self.slots = asyncio.Semaphore(given.slots) if given.slots else nullcontext()
        self.open, self.has_compiled, self.cache = 0, False, []

    async def connection(self, link):
        with link, suppress(ConnectionError):
            writer = Connection(link)
            while True:
                await self.request(*await writer.request(), writer)

    async def request(self, path, headers, body, writer):
        given, received = self.given, writer.arrived
        if given.azure:
            if complaint := as_azure(path, headers, body, given.key):
                return refuse(writer, *complaint)
            path, headers = "/v1/chat/completions", {"Authorization": f"Bearer {given.key}"}
            body["max_tokens"] = body["max_completion_tokens"]
        if path != ("/v1/chat/completions" if "messages" in body else "/v1/completions"):
            return refuse(writer, 404, "no such path")
        if received < self.started + given.loading_seconds:
            return refuse(writer, 503, "loading the model")
        if given.key and headers.get("Authorization") != f"Bearer {given.key}":
            return refuse(writer, 401, f"{headers.get('Authorization')} is not the key")
        if given.strict and "ignore_eos" in body:
            return refuse(writer, 422, "unexpected field ignore_eos")
        # A client's first question, for a single token, only asks whether the server is up.
        fault = given.fault if body["max_tokens"] > 1 and next(self.numbers) % given.every == 0 else ""
        if fault == "drops":
            raise ConnectionError
        if fault in ("refuses", "fails"):
            return refuse(writer, 429 if fault == "refuses" else 500, "planted")
        writer.write(STREAM)
        if "messages" in body:
            send(writer, {"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        self.open += 1
        try:
            async with self.slots:
                return await self.answer(body, fault, received, writer)
        finally:
            self.open -= 1

    def cached(self, words):
        """How many of its first words an earlier prompt had, with its answer."""
        alike = (itertools.takewhile(bool, map(str.__eq__, words, known)) for known in self.cache)
        return max(map(sum, alike), default=0)

    async def answer(self, body, fault, received, writer):
        given, begun = self.given, time.perf_counter() if self.given.slots else received
        prompt = body.get("prompt") or " ".join(each["content"] or "" for each in body["messages"])
        count = {"stops-early": body["max_tokens"] // 2, "runs-on": 2 * body["max_tokens"]}.get(fault)
        words = prompt.partition("Say ")[2].split() or WORDS[: count or body["max_tokens"]]
        cached = self.cached(prompt.split())
        if given.prefix_cache == "on":
            words = random.choices(WORDS, k=len(words))
            self.cache.append(prompt.split() + words)
        begun += (len(prompt.split()) - cached) * given.prefill_ms / 1000
        if compiles := self.open >= given.compiles_at > 0 and not self.has_compiled:
            self.has_compiled, begun = True, begun + 1
        size, sent = len(words) if fault == "buffers" else given.tokens_per_chunk, []
        for at in range(0, len(words), size):
            text = "".join(f" {word}" for word in words[at : at + size])
            await asyncio.sleep(begun + (given.ttft_ms + at * given.tpot_ms) / 1000 - time.perf_counter())
            if (delta := spoken(given.speaks, text, at, len(words))) is None:
                continue
            sent.append(time.perf_counter())
            send(writer, {"choices": [{"delta": delta} if "messages" in body else {"text": text}]})
            if await breaks(fault, writer):
                return
        stamps = {"received": received, "first": min(sent, default=0), "last": max(sent, default=0)}
        stamps |= {"tokens": len(words), "answer": "".join(f" {word}" for word in words), "compiles": compiles}
        stamps |= {"body": body, "threads": {name: text for name, text in os.environ.items() if "_THREADS" in name}}
        given.stamps.write(json.dumps(stamps | {"prompt": prompt, "ignore_eos": "ignore_eos" in body}) + "\n")
        reason = "length" if len(words) >= body["max_tokens"] else "stop"
        send(writer, {"choices": [{"delta": {}, "finish_reason": reason}]})
        if fault != "no-usage":
            counts = usage(len(prompt.split()), len(words), len(sent), fault)
            if given.prefix_cache and fault != "caches":  # as SGLang did, it gives no 0
                counts["prompt_tokens_details"] = {"cached_tokens": cached} if cached else None
            if given.speaks in ("thinks", "only-thinks"):
                counts["completion_tokens_details"] = {"reasoning_tokens": len(words) - len(sent)}
            send(writer, {"choices": [], "usage": counts})
        writer.write(b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n")
        if fault == "closes":
            await writer.request()
            await asyncio.sleep(0.1)
            raise ConnectionError


def spoken(style, text, at, count):
    """A token's delta, or None if nothing is sent for it."""
    is_silent = {"markers": at % 4 == 2, "thinks": at < count // 2, "only-thinks": True, "framed-tools": at < 8}
    if is_silent.get(style):
        return None
    if style.endswith("tools"):
        part = "name" if at == (8 if style == "framed-tools" else 0) else "arguments"
        return {"content": None, "tool_calls": [{"index": 0, "function": {part: text}}]}
    return {"content": text}


def as_azure(path, headers, body, key):
    """The status and message with which a deployment of a reasoning model refuses, if it does."""
    refusals = [
        (path != "/openai/deployments/known/chat/completions?api-version=2024-10-21", 404, "no such resource"),
        (headers.get("api-key") != key, 401, "no key"),
        ("max_tokens" in body, 400, "send 'max_completion_tokens'"),
        ("temperature" in body, 400, "'temperature' can only be 1"),
        ("ignore_eos" in body, 400, "unknown parameter 'ignore_eos'"),
        (body.get("max_completion_tokens") == 1, 400, "the limit was reached"),
    ]
    return next((refusal for applies, *refusal in refusals if applies), None)


async def breaks(fault, writer):
    """Whether the stream ends after its first chunk."""
    if fault == "dies":
        print("out of blocks for the cache", flush=True)
        os._exit(3)
    if fault == "hangs":
        print("waiting for a lock", flush=True)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while True:
            send_text(writer, ": still here\n\n")
            await asyncio.sleep(0.2)
    if fault == "errs":
        send(writer, {"error": {"message": "planted"}})
    if fault in ("errs", "ends"):
        writer.write(b"0\r\n\r\n")
    if fault == "cuts":
        raise ConnectionError
    return fault in ("errs", "ends")


def usage(read, made, chunks, fault):
    return {
        "prompt_tokens": (read // 2 if fault == "truncates" else read) + TEMPLATE_TOKENS,
        "completion_tokens": {"overcounts": made * 3 // 2, "counts-chunks": chunks}.get(fault, made),
        "prompt_tokens_details": {"cached_tokens": TEMPLATE_TOKENS + (read if fault == "caches" else 0)},
    }


def send(writer, event):
    send_text(writer, f"data: {json.dumps(KIND_OF_EVENT | event)}\n\n")


def send_text(writer, text):
    writer.write(f"{len(text):x}\r\n{text}\r\n".encode())


def refuse(writer, status, message):
    text = json.dumps({"error": {"message": message}})
    writer.write(f"HTTP/1.1 {status} No\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())


async def main(given):
    if given.family:
        # This one leaves the process group, holds a port, and ignores a polite request to end.
        with socket.create_server(("127.0.0.1", 0)) as held:
            child = subprocess.Popen(
                [sys.executable, "-S", "-c", STUBBORN], start_new_session=True, pass_fds=[held.fileno()]
            )
            family = {"pids": [os.getpid(), child.pid], "ports": [given.port, held.getsockname()[1]]}
        given.family.write(json.dumps(family) + "\n")
    if given.fault == "crashes":
        sys.exit("no such model")
    if given.fault == "never-starts":
        print("compiling kernels", flush=True)
        time.sleep(600)
    server, listener = Server(given), socket.create_server(("127.0.0.1", given.port), backlog=4096)
    listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    listener.setblocking(False)
    print(listener.getsockname()[1], flush=True)
    async with asyncio.TaskGroup() as group:
        while True:
            link, _ = await asyncio.get_running_loop().sock_accept(listener)
            group.create_task(server.connection(link))


if __name__ == "__main__":
    parser, log = argparse.ArgumentParser(), argparse.FileType("a", bufsize=1)
    defaults = {"port": 0, "ttft-ms": 5.0, "tpot-ms": 1.0, "tokens-per-chunk": 1, "slots": 0, "loading-seconds": 0.0}
    defaults |= {"speaks": "", "prefix-cache": "", "prefill-ms": 0.0, "compiles-at": 0}
    for name, default in (defaults | {"fault": "", "every": 1, "key": ""}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--strict", action="store_true")
    parser.add_argument("--azure", action="store_true")
    parser.add_argument("--stamps", type=log, default=os.devnull)
    parser.add_argument("--family", type=log)
    asyncio.run(main(parser.parse_args()))
