"""The same conversations, in every layout that can hold them."""

import json

from tests.oracle import chat

TOOL = {"name": "weather", "parameters": {"type": "object", "required": ["city"]}}


def _sharegpt(turns):
    return [{"from": {"user": "human"}.get(t["role"], "gpt"), "value": t["content"]} for t in turns]


def _typed(turns):
    return [
        {"role": t["role"], "content": [{"type": "text", "value": t["content"]}]}
        | {"loss_weight": float(t["role"] == "assistant")}
        for t in turns
    ]


def _gemini(turns):
    return [
        {"role": t["role"].replace("assistant", "model"), "parts": [{"text": t["content"]}]}
        for t in turns
    ]


def exchanges(prompt, answer):
    turns, other = chat(prompt, answer), chat(prompt, "Something else.")
    return [
        ("Alpaca", {"instruction": prompt, "input": "", "output": answer}),
        ("Dolly", {"instruction": prompt, "context": "", "response": answer, "category": "x"}),
        ("prompt/completion", {"prompt": prompt, "completion": answer}),
        ("prompt/completion", {"prompt": turns[:1], "completion": turns[1:]}),
        ("question/answer", {"Question ": prompt, "ANSWER\xa0": answer}),
        ("input/output", {"input": prompt, "output": answer}),
        ("query/response", {"query": prompt, "response": answer, "history": []}),
        ("ShareGPT", {"conversations": _sharegpt(turns)}),
        ("OpenAI chat", {"prompt": prompt, "messages": turns, "tools": None}),
        ("OpenAI chat", {"messages": [t | {"content": [_text_part(t)]} for t in turns]}),
        ("list of exchanges", {"conversations": [prompt, answer]}),
        ("list of exchanges", {"conversation": [{"input": prompt, "output": answer}]}),
        ("typed parts", {"messages": _typed(turns)}),
        ("Gemini", {"contents": _gemini(turns)}),
        ("preference pairs", {"prompt": prompt, "chosen": answer, "rejected": "Something else."}),
        ("preference pairs", {"prompt": prompt, "chosen": turns, "rejected": other}),
        (
            "preference pairs",
            {"chosen_messages": _typed(turns), "rejected_messages": _typed(other)},
        ),
        (
            "preference pairs",
            {"conversations": _sharegpt(turns[:1]), "chosen": _sharegpt(turns)[1]}
            | {"rejected": _sharegpt(other)[1]},
        ),
        (
            "preference pairs",
            {"input": {"messages": turns[:1]}, "preferred_output": turns[1:]}
            | {"non_preferred_output": other[1:]},
        ),
        (
            "preference pairs",
            {"chosen": f"\n\nHuman: {prompt}\n\nAssistant: {answer}", "rejected": "No."},
        ),
        ("KTO (OpenAI chat)", {"messages": turns, "label": True}),
        ("KTO (prompt/completion)", {"prompt": prompt, "completion": answer, "label": True}),
    ]


def _text_part(turn):
    return {"type": "text", "text": turn["content"]}


def tool_uses(arguments):
    """A system prompt, a question, a call, its result and an answer."""
    system, (asked, answered) = {"role": "system", "content": "Be exact."}, chat("Rain?", "No.")
    call, result = {"name": "weather", "arguments": arguments}, '{"rain": false}'
    quoted = call | {"arguments": json.dumps(arguments)}
    typed = [{"type": "tool_call", "value": json.dumps(call)}]
    used = {"type": "tool_use", "id": "1", "name": "weather", "input": arguments}
    response = {"functionResponse": {"name": "weather", "response": {"rain": False}}}
    return [
        {
            "messages": [
                *(system, asked),
                {"role": "assistant", "tool_calls": [{"id": "1", "function": quoted}]},
                *({"role": "tool", "tool_call_id": "1", "content": result}, answered),
            ],
            "tools": [{"type": "function", "function": TOOL}],
        },
        {
            "messages": [
                *(system, asked, {"role": "assistant", "content": None, "function_call": quoted}),
                *({"role": "function", "name": "weather", "content": result}, answered),
            ],
            "functions": [TOOL],
        },
        {
            "conversations": [
                *_sharegpt([asked]),
                {"from": "function_call", "value": json.dumps(call)},
                *({"from": "observation", "value": result}, *_sharegpt([answered])),
            ],
            "system": "Be exact.",
            "tools": json.dumps([TOOL]),
        },
        {
            "messages": [
                *_typed([system, asked]),
                {"role": "assistant", "content": typed},
                *_typed([{"role": "tool", "content": result}, answered]),
            ],
            "tools": json.dumps([{"type": "function", "function": TOOL}]),
        },
        {
            "system": [{"type": "text", "text": "Be exact."}],
            "messages": [
                *(asked, {"role": "assistant", "content": [used]}),
                {"role": "user", "content": [{"type": "tool_result", "content": result}]},
                answered,
            ],
            "tools": [TOOL],
        },
        {
            "systemInstruction": {"parts": [{"text": "Be exact."}]},
            "contents": [
                *_gemini([asked]),
                {
                    "role": "model",
                    "parts": [{"functionCall": {"name": "weather", "args": arguments}}],
                },
                *({"parts": [response]}, *_gemini([answered])),
            ],
            "tools": [{"functionDeclarations": [TOOL]}],
        },
    ]
