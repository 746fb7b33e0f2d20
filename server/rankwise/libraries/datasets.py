"""The libraries that hold data: NumPy, pandas, datasets, scikit-learn, torchvision and their kin."""

from rankwise.libraries import types
from rankwise.libraries.vocabulary import Call, Library, Role, Trait

_RANDOM = ("rand", "randn", "randint", "random", "choice", "uniform", "normal", "permutation")

LIBRARY = Library(
    packages=(
        "numpy",
        "pandas",
        "sklearn",
        "torchvision",
        "safetensors",
        "matplotlib",
        "tqdm",
        "timm",
        "webdataset",
        "torchaudio",
        "soundfile",
        "cv2",
        "imageio",
        "scipy",
        "joblib",
    ),
    calls={
        "numpy.random.seed": Call("seed", Role.SEED, generators="numpy"),
        **{f"numpy.random.{name}": Call(role=Role.RANDOM, generators="numpy") for name in _RANDOM},
        "numpy.array_split": Call("ary indices_or_sections", Role.PARTITION),
        **{f"numpy.{name}": Call("file", writes="file") for name in ("save", "savez", "savez_compressed")},
        "numpy.savetxt": Call("fname", writes="fname"),
        "numpy.load": Call("file", reads="file"),
        **{
            f"*.{name}": Call("path_or_buf", writes="path_or_buf path")
            for name in ("to_csv", "to_json", "to_parquet", "to_pickle", "to_excel", "to_feather")
        },
        **{
            f"pandas.read_{form}": Call("filepath_or_buffer", reads="filepath_or_buffer")
            for form in ("csv", "parquet", "json", "pickle")
        },
        "sklearn.model_selection.train_test_split": Call(role=Role.SPLIT, generators="numpy"),
        "*.train_test_split": Call(role=Role.SPLIT, generators="numpy"),
        "*.save_to_disk": Call("dataset_path", writes="dataset_path"),
        "*.with_transform": Call("transform", Role.TRANSFORM),
        "*.set_transform": Call("transform", Role.TRANSFORM),
        "*.shard": Call("num_shards index", Role.PARTITION),
        "datasets.distributed.split_dataset_by_node": Call("dataset rank world_size", Role.PARTITION),
        "datasets.load_dataset": Call(makes=types.DATASET),
        "datasets.load_from_disk": Call("dataset_path", makes=types.DATASET, reads="dataset_path"),
        "safetensors.torch.save_file": Call("tensors filename", writes="filename"),
        "safetensors.torch.save_model": Call("model filename", writes="filename"),
        "safetensors.torch.load_file": Call("filename device", reads="filename", devices="device"),
        "*.savefig": Call("fname", writes="fname"),
        "matplotlib.pyplot.savefig": Call("fname", writes="fname"),
        "torchvision.utils.save_image": Call("tensor fp", writes="fp"),
        "torchvision.io.write_video": Call("filename", writes="filename"),
        "torchaudio.save": Call("uri", writes="uri filepath"),
        "soundfile.write": Call("file", writes="file"),
        "cv2.imwrite": Call("filename", writes="filename"),
        "joblib.dump": Call("value filename", writes="filename"),
        "scipy.io.savemat": Call("file_name", writes="file_name"),
        "scipy.io.wavfile.write": Call("filename", writes="filename"),
        "matplotlib.pyplot.imsave": Call("fname", writes="fname"),
        "*.save": Call("fp", Role.SAVE),
        "timm.create_model": Call(role=Role.MODEL, makes=types.MODULE),
        "webdataset.WebLoader": Call("dataset", Role.LOADER, types.LOADER, Trait.ITERABLE),
    },
    patterns={
        r"tqdm(\.\w+)*\.tqdm": Call("iterable", Role.ITERATE),
        r"tqdm(\.\w+)*\.trange": Call(),
        r"torchvision\.models\.(\w*resne\w+|densenet\w+|mobilenet\w+|efficientnet\w+|\w+_bn)": Call(
            role=Role.MODEL, makes=types.MODULE, traits=Trait.BUFFERS
        ),
        r"torchvision\.models\.[a-z]\w+": Call(role=Role.MODEL, makes=types.MODULE),
        r"torchvision\.datasets\.[A-Z]\w+": Call(makes=types.DATASET),
        r"imageio(\.v\d)?\.m?im(write|save)": Call("uri", writes="uri"),
        r"webdataset\.\w+": Call(makes=types.ITERABLE_DATASET),
    },
)

# Methods of a dataset that give a dataset with the same rows, and all that give a dataset.
KEEP_ROWS = frozenset({"map", "with_format", "shuffle", "remove_columns", "rename_column", "cast_column"})
KEEP_DATASET = KEEP_ROWS | {"filter", "select"}
