// The default ids are hashes of absolute paths, so the committed build would differ from checkout to checkout.
module.exports = { optimization: { moduleIds: "natural", chunkIds: "natural" } };
