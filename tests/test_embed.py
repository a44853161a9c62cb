"""Sentence vectors and SimBERT, against plain formulas, scipy and sentence-transformers."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import GRADED, MATCHED, TEXTS, TINY_OVERRIDES, Gradients, fit, published, trainer, variant, write_jsonl
from scipy.stats import pearsonr, spearmanr
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses, modules
from torch.testing import assert_close

import lit_s2s
from lit_s2s.training.data.loaders import TrainLoader

SENTENCES = ["你好", "今天下雨我在北京大学", "我爱上海的夜景" * 9]
DISTINCT = [MATCHED[n] for n in (0, 2, 3, 4, 5)]  # no two share a text


def reference(folder, pooling="mean", **settings):
    published(folder / "bert")
    model = SentenceTransformer(
        modules=[modules.Transformer(str(folder / "bert"), **settings), modules.Pooling(16, pooling)]
    )
    model.save(str(folder / "reference"), create_model_card=False)
    return model.eval()


@pytest.mark.parametrize(
    ("records", "loss"), [(GRADED, losses.CoSENTLoss), (DISTINCT, losses.MultipleNegativesRankingLoss)]
)
def test_the_losses_are_those_of_sentence_transformers(tmp_path, records, loss):
    theirs = reference(tmp_path)
    features = [theirs.preprocess([record[name] for record in records]) for name in ("text", "text_pair")]
    expected = loss(theirs)(features, torch.tensor([record.get("label", 0) for record in records]))
    assert_close(lit_s2s.EmbedModule(tmp_path / "reference").eval()(records).loss, expected)


@pytest.mark.parametrize("name", ["cosent", "simbert"])
def test_duplicates_are_not_each_others_negatives(name):
    task = fit(variant(name)[0], MATCHED, max_epochs=0).eval()
    a, b, c = "你好", "再见", "下雨"
    for pairs in ([(a, b), (a, b)], [(a, b), (a, c)], [(a, b), (c, b)], [(a, b), (b, c)]):
        batch = task.collate([{"text": text, "text_pair": pair} for text, pair in pairs])
        head, scores = task.network.head, task.network(batch)
        assert head.loss(scores, batch) == head.record_loss(scores, batch)


def test_simcse_pairs_a_text_with_itself_under_other_dropout():
    task = fit(variant("cosent", dropout=0.3)[0], TEXTS, max_epochs=0).train()
    loss, vectors = task(TEXTS, ["loss", "logits"]).values()
    assert not torch.allclose(vectors[:, 0], vectors[:, 1])
    assert_close(loss, F.cross_entropy(20 * vectors[:, 0] @ vectors[:, 1].T, torch.arange(7)))


def test_simberts_loss_and_gradient_equal_a_dense_version_of_the_rule(tmp_path):
    bert = published(tmp_path / "bert")
    task = lit_s2s.SimbertModule(tmp_path / "bert")
    fit(task, DISTINCT, 5, callbacks=[kept := Gradients()], limit_val_batches=0, max_steps=1)
    vectors, token_losses = [], []
    for record in DISTINCT:
        first, second = (task.tokenizer.encode(text).ids for text in record.values())
        for a, b in ((first, second), (second, first)):
            ids = torch.tensor([2, *a, 3, *b, 3])
            segments = (torch.arange(len(ids)) > len(a) + 1).long()
            mask = torch.where(segments.cumsum(0) <= segments.cumsum(0)[:, None], 0, -1e9)
            hidden = bert.bert(ids[None], mask[None, None], segments[None]).last_hidden_state[0]
            vectors.append(F.normalize(bert.bert.pooler.dense(hidden[0]), dim=0))
            token_losses += F.cross_entropy(bert.cls.predictions(hidden[:-1]), ids[1:], reduction="none")[len(a) + 1 :]
    logits = 30 * torch.stack(vectors) @ torch.stack(vectors).T - 1e9 * torch.eye(10)
    loss = torch.stack(token_losses).mean() + F.cross_entropy(logits, torch.tensor([1, 0, 3, 2, 5, 4, 7, 6, 9, 8]))
    loss.backward()
    assert_close(lit_s2s.SimbertModule(tmp_path / "bert").eval()(DISTINCT).loss, loss)
    expected = bert.bert.embeddings.word_embeddings.weight.grad
    assert_close(kept.steps[0]["backbone.embeddings.words.weight"], expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_the_gradient_cache_repeats_each_micro_batchs_dropout(precision, monkeypatch):
    micro_batches, iterate = [], TrainLoader.__iter__
    monkeypatch.setattr(TrainLoader, "__iter__", lambda self: (micro_batches.append(x) or x for x in iterate(self)))
    task = variant("cosent", dropout=0.3, optim={"lr": 0.0})[0]
    arguments = {"accumulate_grad_batches": 3, "limit_val_batches": 0, "precision": precision}
    fit(task, GRADED, 7, callbacks=[kept := Gradients()], **arguments).zero_grad()
    cosines = []
    for batch in micro_batches:
        torch.manual_seed(batch.seed)
        with torch.autocast("cpu", enabled=precision != "32-true"):
            vectors = task.train()(batch, "logits").logits
        cosines += zip((record.label for record in batch.records), vectors.prod(1).sum(1), strict=True)
    torch.log(1 + sum(torch.exp(20 * (a - b)) for x, a in cosines for y, b in cosines if x < y)).backward()
    ours, expected = (
        torch.cat([x.flatten() for x in side]) for side in (kept.steps[0].values(), (p.grad for p in task.parameters()))
    )
    assert (ours - expected).norm() < (1e-4 if precision == "32-true" else 0.03) * expected.norm()


def test_the_scores_follow_the_file_and_equal_brute_force(cli, model_of):
    model = lit_s2s.load(folder := model_of("cosent"))
    (scores,) = cli("evaluate", folder, write_jsonl(Path("graded.jsonl"), GRADED)).records()
    cosines, labels = [row["score"] for row in model.predict(GRADED)], [record["label"] for record in GRADED]
    assert scores["spearman"] == pytest.approx(spearmanr(cosines, labels)[0]) and scores["spearman"] > 0.9
    assert scores["pearson"] == pytest.approx(pearsonr(cosines, labels)[0], abs=1e-3)

    path = write_jsonl(Path("pairs.jsonl"), DISTINCT + DISTINCT[:1])
    (scores,) = cli("evaluate", folder, path, "--batch-size", "2", "--errors", "errors.jsonl").records()
    table = model.embed([x["text"] for x in DISTINCT]) @ model.embed([x["text_pair"] for x in DISTINCT]).T
    ranks = [table[n].argsort(descending=True).tolist().index(n) + 1 for n in (0, 1, 2, 3, 4, 0)]
    assert (scores["mrr"], scores["recall_at_1"]) == pytest.approx((np.mean(1 / np.array(ranks)), ranks.count(1) / 6))
    errors = map(json.loads, Path("errors.jsonl").read_text(encoding="utf-8").splitlines())
    assert [error["rank"] for error in errors] == sorted((rank for rank in ranks if rank > 1), reverse=True) != []


@pytest.mark.parametrize(
    ("file", "content", "loss", "metric"),
    [
        ("a.tsv", "你好\t再见\t1\n下雨\t下雪\t4,5\n好\t好\t\n", "CoSENT", "spearman"),
        ("a.csv", "label,sentence1,sentence2\nTrue,你好,再见\nFalse,下雨,下雪\n", "CoSENT", "spearman"),
        ("a.txt", "你好\t再见\n下雨\t下雪\n", "in-batch negatives", "mrr"),
        ("a.jsonl", '{"query": "你好", "positive": "再见"}\n', "in-batch negatives", "mrr"),
        ("a.jsonl", '{"text": "你好", "synonyms": ["好", "您好"]}\n', "in-batch negatives", "mrr"),
        ("a.csv", "id,question1,question2,is_duplicate\n1,你好,再见,0\n2,下雨,下雪,1\n", "CoSENT", "spearman"),
        ("a.txt", "你好，再见\n\n下雨\n", "SimCSE", "loss"),
        ("a.csv", "text\n你好\n下雨\n", "SimCSE", "loss"),
    ],
)
def test_the_data_decides_the_loss_and_the_metric(cli, file, content, loss, metric):
    Path(file).write_text(content, encoding="utf-8")
    done = cli("train", "task=embed", *TINY_OVERRIDES, f"data.train={file}", f"data.val={file}", "output_dir=run")
    assert (done.status, f"the loss is {loss}." in done.err) == (0, True), done.err
    assert next(iter(json.loads(Path("run/metrics.json").read_text(encoding="utf-8")))) == f"val/{metric}"
    assert loss in cli("inspect", file, "--model", "run").out


def test_a_field_that_is_not_used_is_named(cli):
    for record, unused in (
        ({"query": "好", "pos": ["你好", "您好", "早"], "x": [1], "neg": ["雨"]}, "'x', 'neg' (hard negatives"),
        ({"text": "好", "x": [1]}, "'x' (see"),
    ):
        done = cli("inspect", write_jsonl(Path("a.jsonl"), [{"qid": 1} | record]), "--task", "embed", "--records")
        assert f"without {unused}" in done.err and len(done.records()) == len(record) - 1


def test_a_batch_of_one_is_refused():
    with pytest.raises(lit_s2s.InputError, match="at least 2"):
        fit(*variant("cosent"), batch_size=1)


def test_texts_train_and_scored_pairs_choose_the_model():
    task = variant("cosent", dropout=0.1)[0]
    trainer().fit(task, lit_s2s.TextDataModule(TEXTS, GRADED))
    assert task.evaluator.metric_names[0] == "spearman" and math.isfinite(task.scores["spearman"])


@pytest.mark.parametrize(
    ("task", "records", "message"),
    [
        ("embed", [GRADED[0], MATCHED[1]], "a.jsonl:2: this belongs to data of pairs"),
        ("embed", [MATCHED[0] | {"label": "entailment"}], "is no number"),
        ("embed", [x | {"label": 1} for x in MATCHED], "all pairs have the label 1"),
        ("simbert", GRADED, "for the task embed"),
        ("simbert", TEXTS, "for the task embed"),
    ],
)
def test_data_that_teaches_nothing_is_refused(cli, task, records, message):
    done = cli("train", f"task={task}", *TINY_OVERRIDES, f"data.train={write_jsonl(Path('a.jsonl'), records)}")
    assert (done.status, message in done.err) == (1, True), done.err


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_a_model_of_sentence_transformers_brings_its_pooling_and_length(tmp_path, pooling):
    theirs = reference(tmp_path, pooling, max_seq_length=20)
    expected = theirs.encode(SENTENCES, normalize_embeddings=True, convert_to_tensor=True)
    assert_close(lit_s2s.load(tmp_path / "reference").embed(SENTENCES), expected)
    fit(lit_s2s.EmbedModule(tmp_path / "reference"), GRADED).save(tmp_path / "model")
    assert fit(lit_s2s.EmbedModule(tmp_path / "model"), GRADED).pooling == pooling


def test_vectors_of_a_causal_model_are_refused_and_no_text_is_generated(tmp_path):
    reference(tmp_path)
    config = transformers.GPT2Config(vocab_size=200, n_embd=16, n_layer=1, n_head=2)
    transformers.GPT2Model(config).save_pretrained(tmp_path / "reference")
    with pytest.raises(lit_s2s.InputError, match="vectors from encoders, and this is a causal language model"):
        lit_s2s.load(tmp_path / "reference")


def test_a_pooling_that_we_lack_must_be_replaced(tmp_path):
    reference(tmp_path, "max")
    with pytest.raises(lit_s2s.InputError, match="pools by max"):
        lit_s2s.EmbedModule(tmp_path / "reference").configure_model()
    assert lit_s2s.EmbedModule(tmp_path / "reference", pooling="cls").embed("好").shape == (1, 16)


@pytest.mark.parametrize("name", ["cosent", "in-batch-electra", "simbert"])
def test_exports_give_the_same_vectors(cli, model_of, name):
    expected = lit_s2s.load(folder := model_of(name)).embed(SENTENCES)
    assert_close(
        torch.tensor([x["embedding"] for x in cli("predict", folder, "--text", *SENTENCES).records()]), expected
    )
    for target in ("sentence-transformers", "onnx"):
        done = cli("export", folder, "--to", target, "--output", target)
        assert done.status == 0, done.err
    assert_close(SentenceTransformer("sentence-transformers").encode(SENTENCES, convert_to_tensor=True), expected)
    assert_close(torch.from_numpy(lit_s2s.Predictor("onnx").embed(SENTENCES)), expected)
    path = write_jsonl(Path("a.jsonl"), GRADED if name == "cosent" else MATCHED)
    (ours,), (exported,) = (cli("evaluate", model, path).records() for model in (folder, "onnx"))
    assert exported | {"loss": ours["loss"]} == pytest.approx(ours, abs=1e-4)
    assert (lit_s2s.Predictor(folder, precision="int8").embed(SENTENCES) * expected).sum(1).min() > 0.98


def test_paraphrases_come_closest_first_and_a_copy_last(model_of):
    model = lit_s2s.load(model_of("simbert"))
    (row,) = model.predict("上海", results=4, temperature=3.0)
    cosines = model.embed(row["predictions"]) @ torch.tensor(row["embedding"])
    assert len(set(row["predictions"])) == 4 and cosines.tolist() == sorted(cosines.tolist(), reverse=True)
    for source, copy in [("上海", "上海"), ("上海", "上海。"), ("上，海", "上海")]:
        assert model.predict(source, choices=[copy, "下雨"], beams=2, results=2)[0]["predictions"] == ["下雨", copy]


def test_simbert_starts_from_a_model_with_no_pooler_and_keeps_the_pairs_that_match(model_of, caplog):
    labelled = [record | {"label": n % 2} for n, record in enumerate(MATCHED)]
    task = fit(lit_s2s.SimbertModule(model_of("unilm-bert")), labelled)
    assert task.scores["count"] == 3 and "no lm_head.pooler.weight" in caplog.text


def test_a_table_gets_scores_beside_the_users_own(cli, model_of):
    Path("a.csv").write_text("text,text_pair,score\n你好,再见,5\n", encoding="utf-8")
    assert cli("predict", model_of("cosent"), "--input", "a.csv", "--output", "b.csv").status == 0
    header, row = Path("b.csv").read_text(encoding="utf-8-sig").replace('"', "").splitlines()
    (typed,) = cli("predict", model_of("cosent"), "--text", "你好", "--text-pair", "再见").records()
    assert (header, row) == ("text,text_pair,score,predicted_score", f"你好,再见,5,{typed['score']}")
    Path("a.csv").write_text("text,text_pair\n你好,再见\n好,\n", encoding="utf-8")
    assert "embedding" in cli("predict", model_of("cosent"), "--input", "a.csv").records()[1]
    assert (
        "a.csv:3: single texts and" in cli("predict", model_of("cosent"), "--input", "a.csv", "--output", "b.csv").err
    )
