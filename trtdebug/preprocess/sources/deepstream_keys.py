"""The keys that the config parsers of DeepStream 9.1 accept."""

from __future__ import annotations

_OBJECT_SIZES = (
    "input-object-min-width input-object-min-height input-object-max-width input-object-max-height"
)
_BOTH = """
    gpu-id operate-on-gie-id maintain-aspect-ratio symmetric-padding scaling-filter network-input-order
    custom-lib-path
"""

_NVINFER = f"""
    {_BOTH} {_OBJECT_SIZES}
    net-scale-factor offsets mean-file model-color-format infer-dims input-dims uff-input-dims
    scaling-compute-hw input-tensor-from-meta crop-objects-to-roi-boundary

    onnx-file model-file proto-file uff-file uff-input-order uff-input-blob-name tlt-encoded-model
    tlt-model-key custom-network-config model-engine-file labelfile-path output-blob-names

    network-mode int8-calib-file batch-size workspace-size force-implicit-batch-dim strongly-typed
    output-io-formats layer-device-precision enable-dla use-dla-core engine-create-func-name warmup-engine

    gie-unique-id process-mode interval secondary-reinfer-interval operate-on-class-ids filter-out-class-ids
    output-tensor-meta tensor-meta-pool-size disable-output-host-copy auto-inc-mem max-gpu-mem-per
    dynamic-properties stabilize-buffer-count

    network-type is-classifier num-detected-classes enable-dbscan cluster-mode classifier-type
    classifier-threshold classifier-async-mode segmentation-threshold segmentation-output-order
    output-instance-mask parse-func parse-bbox-func-name parse-bbox-instance-mask-func-name
    parse-segmentation-func-name parse-classifier-func-name

    dump-input-tensor dump-output-tensor overwrite-input-tensor overwrite-output-tensor ip-tensor-file
    op-tensor-files raw-output-file-write
"""
_CLASS_ATTRS = """
    threshold pre-cluster-threshold post-cluster-threshold eps group-threshold minBoxes dbscan-min-score
    nms-iou-threshold topk roi-top-offset roi-bottom-offset detected-min-w detected-min-h detected-max-w
    detected-max-h border-color bg-color
"""

_NVDSPREPROCESS = """
    processing-width processing-height network-input-shape network-color-format tensor-data-type tensor-name
    target-unique-ids process-on-frame tensor-buf-pool-size scaling-buf-pool-size scaling-pool-compute-hw
    scaling-pool-memory-type custom-tensor-preparation-function
"""
_GROUP = f"""
    {_OBJECT_SIZES} src-ids process-on-roi process-on-all-objects custom-input-transformation-function
    draw-roi roi-color operate-on-class-ids interval
"""

NVDSPREPROCESS_ONLY = frozenset(_NVDSPREPROCESS.split())

_BY_GROUP = {
    ("nvinfer", "property"): _NVINFER.split(),
    ("nvinfer", "class-attrs-"): _CLASS_ATTRS.split(),
    ("nvdspreprocess", "property"): f"{_BOTH} {_NVDSPREPROCESS} enable unique-id".split(),
    ("nvdspreprocess", "user-configs"): ["pixel-normalization-factor", "offsets", "mean-file"],
    ("nvdspreprocess", "group-"): _GROUP.split(),
}


def known_keys(plugin: str, group: str) -> list[str]:
    """Empty for a group that the plugin does not read."""
    for (its_plugin, prefix), keys in _BY_GROUP.items():
        if its_plugin == plugin and group.startswith(prefix):
            return keys
    return []
