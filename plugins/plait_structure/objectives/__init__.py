"""The losses of tags, trees and answer spans."""
