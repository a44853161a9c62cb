"""Seq2seq on a chat model, against transformers."""

from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from helpers import fit, shaken, write_jsonl

import lit_s2s

TEMPLATE = (
    "{{ bos_token }}{% if messages[0].role != 'system' %}<turn>system\nI am an assistant.<end>\n{% endif %}"
    "{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('No tools') }}{% endif %}"
    "<turn>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<end>{% endgeneration %}"
    "{% else %}{{ m.content }}<end>{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
ROLES = ["user", "assistant"] * 3
CHATS = [
    [{"role": role, "content": text} for role, text in zip(ROLES, texts, strict=False)]
    for texts in (["你好", "再见"], ["I", "a", "下雨吗", "下雨", "a", "下雨"])
]
CHATS.append([{"role": "system", "content": "简短"}, *CHATS[0]])


@pytest.fixture
def chat(tmp_path):
    """As in Gemma, the token that ends a turn is not the one that ends a text."""
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator([str(CHATS)] * 2, 300, special_tokens=["<s>", "</s>", "<turn>", "<end>"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=1, **sizes)
    model = shaken(transformers.LlamaForCausalLM(config))
    model.save_pretrained(tmp_path / "chat")
    tokenizer.save_pretrained(tmp_path / "chat")
    return model, tokenizer


def answer(model, tokenizer, messages, **settings):
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    ids = model.generate(prompt["input_ids"], **settings)[0, prompt["input_ids"].shape[1] :]
    return tokenizer.decode(ids, skip_special_tokens=True)


def test_it_answers_as_in_transformers(cli, chat):
    settings = {"max_new_tokens": 8, "eos_token_id": 3, "suppress_tokens": [0, 1, 2]}
    write_jsonl(Path("a.jsonl"), [{"messages": messages[:-1]} for messages in CHATS])
    ours = cli("predict", "chat", "--input", "a.jsonl", "--max-length", "8").records()
    ours += cli("predict", "chat", "--text", "你好", "--max-length", "8").records()
    assert [x["prediction"] for x in ours] == [answer(*chat, x[:-1], **settings) for x in [*CHATS, CHATS[0]]]


def with_spaces(space):
    return [CHATS[0][0], {"role": "assistant", "content": f"{space}再见{space}"}, *CHATS[0]]


@pytest.mark.parametrize("messages", [*CHATS, with_spaces("\n"), with_spaces(" ")])
def test_the_loss_is_on_the_assistants_turns(chat, tmp_path, messages):
    model, tokenizer = chat
    encoded = tokenizer.apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True)
    ids, mask = torch.tensor([encoded["input_ids"]]), torch.tensor([encoded["assistant_masks"]])
    task = lit_s2s.Seq2SeqModule(tmp_path / "chat").eval()
    torch.testing.assert_close(task([{"messages": messages}]).loss, model(ids, labels=ids.where(mask > 0, -100)).loss)


def test_sharegpt_and_alpaca_become_the_same_turns(chat, tmp_path):
    task = lit_s2s.Seq2SeqModule(tmp_path / "chat").eval()
    sharegpt = [{"from": {"user": "human"}.get(x["role"], "gpt"), "value": x["content"]} for x in CHATS[1]]
    alpaca = {"history": [["I", "a"], ["下雨吗", "下雨"]], "instruction": "a", "output": "下雨"}
    layouts = [{"messages": CHATS[1]}, {"conversations": sharegpt}, alpaca]
    task.layout = {"rows": ["chat", "alpaca"]}
    assert len({task([record]).loss.item() for record in layouts}) == 1


def test_the_template_is_kept_through_training_and_export(cli, chat):
    data = f"data.train={write_jsonl(Path('a.jsonl'), [{'messages': x} for x in CHATS] * 2)}"
    done = cli("train", "model.pretrained=chat", data, "model.lora.rank=2", "decode.max_length=6", "output_dir=run")
    assert done.status == 0, done.err
    assert cli("export", "run", "--to", "transformers", "--output", "out").status == 0
    theirs = (x.from_pretrained("out") for x in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer))
    assert cli("predict", "run", "--text", "你好").records()[0]["prediction"] == answer(*theirs, CHATS[0][:1])


def test_a_run_and_a_model_from_before_templates_keep_their_framing(cli, chat):
    template = Path("chat/chat_template.jinja").rename("aside")
    data = f"data.train={write_jsonl(Path('a.jsonl'), [{'messages': x} for x in CHATS] * 2)}"
    command = "train", "model.pretrained=chat", data, "output_dir=run", "resume=true"
    assert cli(*command, "trainer.max_epochs=1").status == 0
    template.rename("chat/chat_template.jinja")
    assert cli(*command, "trainer.max_epochs=2").status == 0
    for model in (lit_s2s.load("run"), lit_s2s.load("run/checkpoints/last.ckpt")):
        ids = model.collate(["你好"]).examples[0].inputs[0].ids
        assert model.tokenizer.decode(ids) == "<s>你好</s>"


def test_a_long_conversation_loses_its_oldest_turns_and_keeps_its_frame(chat, tmp_path, caplog):
    def prompt(messages):
        batch = task.collate([{"messages": [*messages, {"role": "assistant", "content": "好"}]}])
        (tokens,) = batch.examples[0].inputs
        return task.tokenizer.decode(tokens.ids[: tokens.source_length])

    limit = len(chat[1].apply_chat_template(CHATS[1][2:5], add_generation_prompt=True, return_dict=False))
    task = lit_s2s.Seq2SeqModule(tmp_path / "chat", max_length=limit)
    assert prompt(CHATS[1][:5]) == chat[1].apply_chat_template(
        CHATS[1][2:5], add_generation_prompt=True, tokenize=False
    )
    assert prompt([{"role": "user", "content": "x y" * 200}]).endswith("<end>\n<turn>assistant\n")
    assert f"truncated to {limit} tokens" in caplog.text


def test_tool_calls_and_messages_outside_a_conversation_are_counted(chat, tmp_path, caplog):
    model = lit_s2s.load(tmp_path / "chat")
    model.predict([{"messages": CHATS[2][:2]}], max_length=1)
    assert not caplog.text
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "weather"}}]}
    model.predict([{"messages": [CHATS[0][0], call, CHATS[0][0]]}], max_length=1)
    assert "tool calls left out" in caplog.text
    model.predict(CHATS[2][:2], max_length=1)
    assert "read as separate conversations" in caplog.text


def test_a_refusal_by_the_template_names_the_record(chat, tmp_path):
    with pytest.raises(lit_s2s.InputError, match=r"record 2: the chat template refuses this \(No tools\)"):
        records = [{"messages": CHATS[0]}, {"messages": [{"role": "tool", "content": "1"}, *CHATS[0]]}]
        fit(lit_s2s.Seq2SeqModule(tmp_path / "chat"), records)
