"""Which of an optimizer's data can be augmented, and in which ways."""

from nnrt.base.errors import listing, require
from nnrt.data.augmentation import Augmenter, Picture
from nnrt.data.sample_reader import Journal
from nnrt.training.checkpoint import Settings
from nnrt.training.feeding import Feed


def augmenter_for(feed: Feed, journal: Journal, settings: Settings) -> Augmenter | None:
    """None if it reads no pictures. Only such changes are made as leave the targets right."""
    pictures, boxes, unknown, has_target_pictures = {}, [], [], False
    for name, dataset in feed.sources.items():
        shape = dataset.columns[name].sample_shape
        has_classes = name in feed.labels or bool(dataset.class_names.get(name))
        if name in dataset.boxes:
            boxes.append(name)
        elif name in journal.channel_last:
            pictures[name] = Picture(shape, journal.channel_last[name], name in journal.pictures)
            has_target_pictures |= not (has_classes or name in journal.pictures)
        elif not has_classes or sum(size > 1 for size in shape) > 1:
            unknown.append(name)  # these may be positions
    if not any(picture.is_input for picture in pictures.values()):
        return None
    moves = bool(settings.augment) and not unknown
    relights = bool(settings.augment) and not has_target_pictures
    require(
        not unknown or (relights and not settings.flip),
        f"{listing(unknown)} may hold positions, which would not follow a picture that is moved "
        f"or flipped; leave out {'`flip`' if settings.flip else '`augment`'}",
    )
    seed, smooth = settings.seed or 0, not has_target_pictures
    return Augmenter(seed, pictures, boxes, moves, relights, settings.flip, smooth)
