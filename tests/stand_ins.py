"""Tiny models of the published ones' architectures, with random weights."""

BERT = "sentence-transformers/all-MiniLM-L6-v2"


def _saved(model, tokenizer, folder):
    from transformers import AutoTokenizer

    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    return str(folder)


def bert_classifier(folder, bias=0.0, seed=0, **config):
    import torch
    from transformers import BertConfig, BertForSequenceClassification

    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    model = BertForSequenceClassification(BertConfig(**sizes, initializer_range=0.3, **config))
    model.classifier.bias.data += bias
    return _saved(model, BERT, folder)


def gpt2(folder):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_embd=16, n_layer=1, n_head=2, n_positions=128, initializer_range=0.3))
    return _saved(model, "openai-community/gpt2", folder)
