"""The size limits on the files that Plait reads."""


class Limits:
    """Sizes past which a file is refused, before it can exhaust memory or time.

    Attributes:
        line: characters in a line, or in a table's cell. Some corpora are one line of 100 million.
        recipe_characters: characters in a recipe, study or override, with its aliases expanded.
        recipe_values: names, numbers, lists and mappings in a recipe, with its aliases expanded.
        recipe_nesting: levels of nested lists and mappings.
        extends: files in one chain of `extends`.
        stages: stages in a pipeline.
        arms: arms in a study.
        seeds: seeds for each arm.
        vector_width: dimensions in a file of word vectors.
        vector_words: words that the header of such a file may declare.
        ngram_order: the order of an ARPA file.
        ngrams: n-grams that its header may declare, over all orders.
        workbook_bytes: bytes that an .xlsx file may decompress to.
        workbook_ratio: its compression ratio, if it decompresses to more than `workbook_small`.
        workbook_small: bytes that it may decompress to, whatever the ratio.
        sheet_rows: rows in one sheet. This is Excel's own limit.
        sheet_cells: cells in one sheet, from A1 to the last row and column that hold a value.
    """

    line = 1 << 27
    recipe_characters = 1_000_000
    recipe_values = 50_000
    recipe_nesting = 40
    extends = 32
    stages = 100
    arms = 1000
    seeds = 1000
    vector_width = 100_000
    vector_words = 1_000_000_000
    ngram_order = 100
    ngrams = 10_000_000_000
    workbook_bytes = 4_000_000_000
    workbook_ratio = 100
    workbook_small = 10_000_000
    sheet_rows = 1 << 20
    sheet_cells = 100_000_000
