"""Small files in the binary formats, which both Plait and CNTK 2.7 read.

Run with CNTK's Python in an empty folder, this prints `recorded.json`.
"""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

writers = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("writers.py"))))
save = writers.save

CBF_FIELDS = [("x", 2, False, "f"), ("y", 4, True, "f")]
CBF_CHUNKS = [
    [([[1, 2], [3, 4.5]], [{3: 1}]), ([[5, 6]], [{0: 0.5, 2: -1}, {}, {1: 2}])],
    [([[-7, 8], [9, 10], [11, 12]], [{2: 1}])],
]
MLF = '#!MLF!#\n"*/b.lab"\n0 200000 sil\n.\n"a.lab"\n0 100000 ah -3.5 x\n100000 300000 oh\n.\n"c.lab"\n0 1 oh\n.\n'


def speech_files():
    save("both.htk", writers.htk([[n, -n / 2] for n in range(5)]))
    save("little.htk", writers.htk([[7, 8], [9, 10]], "<"))
    save("small.htk", writers.compressed_htk([[2, 4], [6, -8], [10, 12]], [2, 4], [0, 2]))
    save("both.scp", "a.mfc=both.htk[0,2]\nb.mfc=.../both.htk[3,4]\n")
    save("numbered.scp", "1=both.htk[0,2]\n2=both.htk[3,4]\n")
    save("speakers.scp", "b.iv=little.htk[0,0]\na.iv=little.htk[1,1]\n")
    save("states", "sil\nah\noh\n")
    save("labels.mlf", MLF)


def cases(io):
    """Each case's deserializers and options."""
    speech_files()
    save("data.cbf", writers.cbf(CBF_FIELDS, CBF_CHUNKS))
    save("1.bin", writers.binary_mlf({"2": [(0, 2)], "1": [(1, 1), (2, 2)]}, 1))
    save("2.bin", writers.binary_mlf({"b": [(0, 2)], "a": [(1, 1), (2, 2)]}, 2))

    def features(scp="./both.scp", shape=2, name="x", **options):
        return io.HTKFeatureDeserializer({name: io.StreamDef(shape=shape, scp=scp, **options)})

    def labels(**options):
        return io.HTKMLFDeserializer("states", {"y": io.StreamDef(shape=3, mlf="labels.mlf")}, **options)

    def binary_labels(name):
        return io.HTKMLFBinaryDeserializer({"y": io.StreamDef(shape=3, mlf=name)})

    return {
        "cbf": ([io.CBFDeserializer("data.cbf")], {}),
        "cbf renamed": ([io.CBFDeserializer("data.cbf", {"features": io.StreamDef("x", 2)})], {}),
        "htk": ([features()], {}),
        "htk little-endian": ([features(save("little.scp", "u=little.htk[0,1]\n"))], {}),
        "htk compressed": ([features(save("small.scp", "u=small.htk[1,2]\n"))], {}),
        "htk context": ([features(context=(2, 1))], {}),
        "htk context from the shape": ([features(shape=6)], {}),
        "htk broadcast": ([features(), features("speakers.scp", name="speaker", broadcast=True)], {}),
        "mlf": ([features(), labels()], {}),
        "mlf boundaries": ([features(), labels(phoneBoundaries=True)], {}),
        "mlf frames": ([features(context=(1, 1)), labels()], {"frame_mode": True}),
        "binary mlf 1": ([features("numbered.scp"), binary_labels("1.bin")], {}),
        "binary mlf 2": ([features(), binary_labels("2.bin")], {}),
    }


if __name__ == "__main__":
    import cntk

    results = {name: writers.read_all(cntk, given, **options) for name, (given, options) in cases(cntk.io).items()}
    print("{\n" + ",\n".join(f" {json.dumps(k)}: {json.dumps(v, sort_keys=True)}" for k, v in results.items()) + "\n}")
