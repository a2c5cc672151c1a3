"""From feature vectors to binary codes: NDCMH (Zhong et al., IEEE Access, 2020).

`estimator.NDCMH` is what users train, and `model.HashModel` is what encodes.

    solver          the paper's Algorithm 1; `solve_latent` solves Eq. 22
    training        the steps of a fit: codes (`code_learning`), kernels (`tuning`), SVMs (`svm`)
    updating        learning from further items in the same code space
    shrinking       fitting a model into a size budget
    embedding       codes for vectors that share a space, by a `basis` and discrete `descent`
    hash_function   the trained functions of one modality
    model_file      the stored format
"""
