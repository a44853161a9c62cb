"""What the Python constructors say about arguments of the wrong kind."""

import ast

import pytest

import lit_s2s


@pytest.mark.parametrize("value", [True, 8, "bert-base-chinese", ["text"], object()])
@pytest.mark.parametrize("group", ["config", "decode", "fields", "lora", "optim", "tokenizer"])
def test_a_config_group_that_is_no_dict_gets_an_example_that_works(group, value):
    make = lit_s2s.TextDataModule if group == "fields" else lit_s2s.Seq2SeqModule
    with pytest.raises(lit_s2s.InputError, match=f"{group} must be a dict, not {type(value).__name__}") as error:
        make(None, **{group: value})
    make(None, **{group: ast.literal_eval(str(error.value).partition("=")[2].removesuffix("."))})


def test_a_config_group_may_be_a_list_of_pairs():
    assert lit_s2s.Seq2SeqModule(None, optim=[("lr", 0.125)]).optim.lr == 0.125
