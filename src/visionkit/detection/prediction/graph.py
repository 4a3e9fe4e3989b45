"""The steps of boxes.py in ONNX's text format, so that an export counts without our code."""

from visionkit.detection.prediction.boxes import COUNTING_IOU, MIN_SCORE, SAME_BOX, SCORING_IOU

# K is the number of boxes that are left at each step, over the whole batch. Each NMS takes them all as one image,
# with a row of scores for each group that is suppressed by itself.
_CANDIDATES = """
    zero = Constant <value = int64[1] {{0}}> ()
    one = Constant <value = int64[1] {{1}}> ()
    two = Constant <value = int64[1] {{2}}> ()
    four = Constant <value = int64[1] {{4}}> ()
    five = Constant <value = int64[1] {{5}}> ()
    most = Constant <value = int64[1] {{1000000}}> ()
    nought = Constant <value = float {{0}}> ()
    half = Constant <value = float {{0.5}}> ()
    threshold = Constant <value = float {{{threshold:.9f}}}> ()
    scoring_iou = Constant <value = float {{{scoring_iou}}}> ()

    centres = Slice(output, zero, two, two)
    sizes = Slice(output, two, four, two)
    objectness = Slice(output, four, five, two)
    probabilities = Slice(output, five, most, two)
    reach = Mul(sizes, half)
    low = Sub(centres, reach)
    high = Add(centres, reach)
    corners = Concat <axis = 2> (low, high)
    products = Mul(objectness, probabilities)
    table = Transpose <perm = [0, 2, 1]> (products)

    kept = NonMaxSuppression(corners, table, most, scoring_iou, threshold)
    image = Slice(kept, zero, one, one)
    label = Slice(kept, one, two, one)
    position = Slice(kept, two, most, one)
    image_label = Concat <axis = 1> (image, label)
    image_position = Concat <axis = 1> (image, position)
    best = GatherND(corners, image_position)
    score = GatherND(table, kept)
"""
_VOTING = """
    voting = Constant <value = float {{{voting:.9f}}}> ()
    min_score = Constant <value = float {{{min_score}}}> ()
    most_voters = Constant <value = int64[1] {{{most_voters}}}> ()
    rows = Shape <start = 2> (table)
    voter_count = Min(rows, most_voters)
    own_table = GatherND(table, image_label)
    voter_scores, voter_positions = TopK <axis = 1> (own_table, voter_count)
    offset = Mul(image, rows)
    flat_positions = Add(voter_positions, offset)
    flat_corners = Flatten <axis = 2> (corners)
    voters = Gather(flat_corners, flat_positions)
    voter_low = Slice(voters, zero, two, two)
    voter_high = Slice(voters, two, four, two)
    best_row = Unsqueeze(best, one)
    best_low = Slice(best_row, zero, two, two)
    best_high = Slice(best_row, two, four, two)
    common_low = Max(voter_low, best_low)
    common_high = Min(voter_high, best_high)
    common_span = Sub(common_high, common_low)
    common_sides = Relu(common_span)
    voter_sides = Sub(voter_high, voter_low)
    best_sides = Sub(best_high, best_low)
    common = ReduceProd(common_sides, two)
    voter_area = ReduceProd(voter_sides, two)
    best_area = ReduceProd(best_sides, two)
    areas = Add(voter_area, best_area)
    union = Sub(areas, common)
    least_common = Mul(union, voting)
    close = Greater(common, least_common)
    voter_column = Unsqueeze(voter_scores, two)
    strong = GreaterOrEqual(voter_column, min_score)
    votes = And(close, strong)
    weights = Where(votes, voter_column, nought)
    weighted = Mul(voters, weights)
    sums = ReduceSum <keepdims = 0> (weighted, one)
    total = ReduceSum <keepdims = 0> (weights, one)
    voted = Greater(total, nought)
    means = Div(sums, total)
    boxes = Where(voted, means, best)
"""
_ROWS = """
    score_column = Unsqueeze(score, one)
    image_column = Cast <to = 1> (image)
    label_column = Cast <to = 1> (label)
    candidates = Concat <axis = 1> (image_column, boxes, score_column, label_column)
    group_weights = Constant <value = float[7] {{{classes}, 0, 0, 0, 0, 0, 1}}> ()
    image_weights = Constant <value = float[7] {{1, 0, 0, 0, 0, 0, 0}}> ()
    images = Shape <end = 1> (output)
    classes = Constant <value = int64[1] {{{classes}}}> ()
    groups = Mul(images, classes)
"""
_SUPPRESS = """
    {name}_iou = Constant <value = float {{{iou}}}> ()
    {name}_six = Constant <value = int64[1] {{6}}> ()
    {name}_step = Constant <value = int64 {{1}}> ()
    {name}_start = Constant <value = int64 {{0}}> ()
    {name}_end = Squeeze({count})
    {name}_range = Range({name}_start, {name}_end, {name}_step)
    {name}_ids = Cast <to = 1> ({name}_range)
    {name}_terms = Mul({rows}, {weights})
    {name}_group = ReduceSum({name}_terms, one)
    {name}_member = Equal({name}_group, {name}_ids)
    {name}_score = Slice({rows}, five, {name}_six, one)
    {name}_columns = Where({name}_member, {name}_score, nought)
    {name}_rows = Transpose({name}_columns)
    {name}_table = Unsqueeze({name}_rows, zero)
    {name}_corners = Slice({rows}, one, five, one)
    {name}_boxes = Unsqueeze({name}_corners, zero)
    {name}_kept = NonMaxSuppression({name}_boxes, {name}_table, most, {name}_iou, nought)
    {name}_last = Slice({name}_kept, two, most, one)
    {name} = GatherND({rows}, {name}_last)
"""


def counting_graph(classes: int, threshold: float, voting: float | None, most_voters: int) -> str:
    """From the decoded rows `output` to `detections` (K, 7): the image's index, x1, y1, x2, y2, the score and class."""
    steps = [
        _CANDIDATES.format(threshold=threshold, scoring_iou=SCORING_IOU),
        "boxes = Identity(best)"
        if voting is None
        else _VOTING.format(voting=voting, min_score=MIN_SCORE, most_voters=most_voters),
        _ROWS.format(classes=classes),
        _SUPPRESS.format(name="distinct", rows="candidates", weights="image_weights", count="images", iou=SAME_BOX),
        _SUPPRESS.format(name="detections", rows="distinct", weights="group_weights", count="groups", iou=COUNTING_IOU),
    ]
    return f"count (float[batch, rows, {5 + classes}] output) => (float[found, 7] detections) {{ {''.join(steps)} }}"
