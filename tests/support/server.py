"""A loopback completions server around a real model, answering as vLLM does."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
import transformers

KEY = "sk-test-0123456789abcdef"
MODEL = "served-model"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests += 1
        if server.faults:
            status, headers = server.faults.pop(0)
            return self.reply(status, {"error": f"trouble with {self.headers['Authorization']}"}, headers)
        if self.headers["Authorization"] != f"Bearer {KEY}":
            return self.reply(401, {"error": f"bad key: {self.headers['Authorization']}"})
        if self.path != "/v1/completions" or body["model"] != MODEL:
            return self.reply(404, {"error": "no such model"})
        if any("REJECT" in prompt for prompt in body["prompt"]):
            return self.reply(400, {"error": "too long"})
        choices = [self.choice(prompt, body) | {"index": index} for index, prompt in enumerate(body["prompt"])]
        return self.reply(200, {"choices": choices[::-1]})

    @torch.no_grad()
    def choice(self, prompt, body):
        tokenizer, model = self.server.tokenizer, self.server.model
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        if body.get("echo"):
            log_probs = model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]
            starts = [start for start, _ in tokenizer(prompt, return_offsets_mapping=True).offset_mapping]
            return {"text": prompt, "logprobs": {"token_logprobs": [None, *log_probs.tolist()], "text_offset": starts}}
        output = model.generate(
            ids, do_sample=True, min_new_tokens=body["max_tokens"], max_new_tokens=body["max_tokens"]
        )
        return {"text": tokenizer.decode(output[0, ids.shape[1] :])}

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        server.model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        server.requests, server.faults = 0, []  # faults: (status, headers) for the next requests
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
