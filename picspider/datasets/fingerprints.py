"""Finds the pictures that look alike, by their fingerprints, in SQL."""

import itertools
import math

from picspider.contract.datasets import Shaping
from picspider.datasets.samples import Sample
from picspider.storage.tables import Tables

_HASH_BITS = 64
# Resizing and compressing again change a few of the bits, and another picture about half of them.
_MOST_DIFFERENT_BITS = 4
_MOST_COLOUR_DIFFERENCE = 12
# Thousands of blank pictures agree in their bits. Each is compared only with the first few.
_MOST_COMPARED = 100
_MAX_PIXELS = 2**40  # A sample passed the workers' limit when it was fetched.


def fingerprint_of_sample(sample: Sample, shaping: Shaping) -> str:
    """Return the fingerprint of a stored picture, without any borders that it was given."""
    # Imported here, since the decoders are slow to import.
    from picspider.imaging.similarity import fingerprint_of

    info, is_padded = sample.info, shaping.resize_mode == "pad" and not shaping.transform
    unpadded = (info.width, info.height) if is_padded else None
    return fingerprint_of(sample.picture, info.stored_format, _MAX_PIXELS, unpadded)


def find_alike(tables: Tables, pictures: str) -> None:
    """Make the table `alike`, with the ranks `earlier` and `later` of each two that look alike.

    `pictures` is a query for a `rank`, which no two share, and a `fingerprint`.
    """
    tables.run(f"""
        CREATE OR REPLACE TABLE prints AS
        SELECT rank, ('0x' || fingerprint[:16])::UBIGINT AS bits, fingerprint[17:] AS colours
        FROM ({pictures});
        CREATE OR REPLACE TABLE near (earlier BIGINT, later BIGINT);
    """)
    for mask in masks_for(tables.value("SELECT count(*) FROM prints")):
        tables.run(f"""
            INSERT INTO near
            WITH keyed AS NOT MATERIALIZED (
                SELECT rank, bits, bits & {mask}::UBIGINT AS part FROM prints
            ),
            crowded AS (
                FROM keyed WHERE part IN (SELECT part FROM keyed GROUP BY part HAVING count(*) > 1)
            ),
            first AS (
                FROM crowded
                QUALIFY row_number() OVER (PARTITION BY part ORDER BY rank) <= {_MOST_COMPARED}
            )
            SELECT first.rank, crowded.rank FROM first JOIN crowded USING (part)
            WHERE first.rank < crowded.rank
                AND bit_count(xor(first.bits, crowded.bits)) <= {_MOST_DIFFERENT_BITS}
        """)
    tables.run(f"""
        CREATE OR REPLACE TABLE alike AS SELECT earlier, later FROM (SELECT DISTINCT * FROM near)
        JOIN prints AS one ON one.rank = earlier JOIN prints AS other ON other.rank = later
        WHERE list_max([
            abs(('0x' || one.colours[i:i + 1])::INT - ('0x' || other.colours[i:i + 1])::INT)
            FOR i IN range(1, length(one.colours), 2)
        ]) <= {_MOST_COLOUR_DIFFERENCE};
        DROP TABLE prints;
        DROP TABLE near;
    """)


def masks_for(count: int) -> list[int]:
    """Return masks such that any two hashes that are near agree under one, and few others do.

    Of a hash cut into blocks, all but four are free of the four bits that may differ. More blocks
    give more masks and wider ones, so that the work grows about as the number of hashes does.
    """
    whole = 1
    while _HASH_BITS * whole / (whole + _MOST_DIFFERENT_BITS) < math.log2(count + 1):
        whole += 1
    step = whole + _MOST_DIFFERENT_BITS
    blocks = [sum(1 << bit for bit in range(first, _HASH_BITS, step)) for first in range(step)]
    return [sum(chosen) for chosen in itertools.combinations(blocks, whole)]
