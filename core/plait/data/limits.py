"""The limits on what Plait reads."""


class Limits:
    """Sizes past which a file is refused, before it can exhaust memory or time.

    Attributes:
        line: characters in a line, or in a table's cell. Some corpora are one line of 100 million.
        recipe_characters: in a recipe, a study or an override, also once aliases are expanded.
        recipe_values: the names, numbers, lists and mappings in one, once aliases are expanded.
        recipe_nesting: lists and mappings within one another.
        extends: files in one chain of `extends`.
        stages: in a pipeline.
        arms: in a study.
        seeds: for each arm.
        vector_width: numbers for each word, in a file of vectors.
        vector_words: that the header of such a file may claim.
        ngram_order: of an ARPA file.
        ngrams: that its header may claim, over all orders.
        workbook_bytes: that an .xlsx file may unpack to.
        workbook_ratio: of its unpacked to its packed size, once that passes `workbook_small`.
        workbook_small: in bytes.
        sheet_rows: in one sheet. This is Excel's own limit.
        sheet_cells: in one sheet, from A1 to the last row and column that hold a value.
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
