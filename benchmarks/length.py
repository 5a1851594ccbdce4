"""Measure how closely the scores of a finished run follow the length of the answers.

python benchmarks/length.py DATA OUT/scores.parquet
"""

import argparse
from pathlib import Path

import pandas as pd
from rows import all_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scores", type=Path)
    options = parser.parse_args()

    records = all_rows(options.data)
    rows = pd.read_parquet(options.scores).query("status != 'invalid'")
    rows["words"] = [
        len(records[row].conversation.messages[-1].content.split()) for row in rows["row"]
    ]
    removed = rows["status"] == "removed"
    longest = rows["words"].rank(ascending=False, method="first") <= removed.sum()
    print(f"Spearman correlation with words: {rows['score'].rank().corr(rows['words'].rank()):.2f}")
    print(f"removed rows that dropping the longest would remove too: {longest[removed].mean():.0%}")
    print(rows.groupby("status")["words"].median().rename("median words").to_string())


if __name__ == "__main__":
    main()
