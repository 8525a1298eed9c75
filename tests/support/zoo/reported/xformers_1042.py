"""The queries of a sequence that has no keys get 0 / 0, where they should get zeros.

https://github.com/facebookresearch/xformers/pull/1042
"""

import torch
import torch.nn.functional as F


def sequences(q, k, v, seqstart_q, seqstart_k):
    queries, keys = seqstart_q.diff().tolist(), seqstart_k.diff().tolist()
    return zip(q.split(queries), k.split(keys), v.split(keys), strict=True)


def reference(q, k, v, seqstart_q, seqstart_k):
    parts = sequences(q, k, v, seqstart_q, seqstart_k)
    return torch.cat([(a @ b.T * q.shape[-1] ** -0.5).softmax(-1) @ c for a, b, c in parts])


def kernel(q, k, v, seqstart_q, seqstart_k, fixed):
    outputs = []
    for a, b, c in sequences(q.float(), k.float(), v.float(), seqstart_q, seqstart_k):
        s = a @ b.T * q.shape[-1] ** -0.5
        p = (s - F.pad(s, (0, 1), value=-torch.inf).amax(-1, keepdim=True)).exp()
        total = p.sum(-1, keepdim=True)
        outputs.append(p @ c / (total.where(total != 0, 1) if fixed else total))
    return torch.cat(outputs).to(q.dtype)


def right(q, k, v, seqstart_q, seqstart_k):
    return kernel(q, k, v, seqstart_q, seqstart_k, fixed=True)


def wrong(q, k, v, seqstart_q, seqstart_k):
    return kernel(q, k, v, seqstart_q, seqstart_k, fixed=False)


def trigger():
    q, k, v = (torch.randn(tokens, 68).half() for tokens in (6, 4, 4))
    return q, k, v, torch.tensor([0, 1, 3, 4, 6]), torch.tensor([0, 0, 2, 2, 4])
