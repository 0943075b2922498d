"""The `train` section of the recipes for vectors."""

from plait import Run
from plait.interfaces import Trainer
from plait_vectors.compiled.loop import Loop
from plait_vectors.compiled.options import HogwildOptions
from plait_vectors.objectives.glove import Glove
from plait_vectors.objectives.static import Static

ELSE = "Change that, or set `train=gradient`."


class Hogwild(Trainer, name="hogwild"):
    """Trains word and document vectors on a CPU, with compiled kernels in threads.

    The rate falls in a straight line for word2vec, fastText and doc2vec. GloVe uses AdaGrad.
    """

    validates = False

    class Options(HogwildOptions):
        pass

    options: Options

    def check(self, run: Run) -> None:
        recipe, terms = run.recipe.options, list(run.model.terms.values())
        if len(terms) != 1 or not isinstance(objective := terms[0], Static):
            raise recipe.refuse(
                "objectives", f"hogwild takes one of skipgram, cbow, glove, pv_dm, pv_dbow. {ELSE}"
            )
        if objective.options.weight != 1:
            raise objective.options.refuse("weight", "is for one of several. Set `train.lr`.")
        tables = ["lookup"] if isinstance(objective, Glove) else ["lookup", "fasttext"]
        if run.model.embedding_of("source").name not in tables:
            raise recipe.model.refuse(
                "embedding", f"hogwild's {objective.name} needs {' or '.join(tables)}. {ELSE}"
            )
        if getattr(recipe.model.embedding, "token_dropout", 0):
            raise recipe.model.embedding.refuse("token_dropout", f"hogwild drops none. {ELSE}")
        if isinstance(objective, Glove) and recipe.freeze:
            raise recipe.refuse("freeze", f"hogwild's glove trains every weight. {ELSE}")
        task, held_out = run.task.options, recipe.data.valid or recipe.data.split.valid
        if not held_out and task.batch_tokens != type(task).model_fields["batch_tokens"].default:
            raise task.refuse(
                "batch_tokens", "is for held-out text, and there is none. Set `train.batch_tokens`."
            )
        if recipe.device not in ("auto", "cpu"):
            raise recipe.refuse("device", f"hogwild runs on the cpu. {ELSE}")
        if recipe.precision not in ("auto", "float32"):
            raise recipe.refuse("precision", f"hogwild computes in float32. {ELSE}")

    def fit(self, run: Run) -> None:
        run.model.cpu()
        try:
            Loop(run, self.options, self).run()
        finally:
            run.model.to(run.device)
